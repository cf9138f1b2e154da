"""The results folder: its layout, its stored records, and the tables derived from them.

It stores and reads how attempts ended, but `launching` decides that. It may use `core`,
`manifest`, `files`, `source`, `software` and `store`.
"""
