"""What a run used, whether its result still counts, and why not.

`recording` stores what an attempt used as it ends, and `judge` compares that with the present. It
may use `store`, `records`, `values` and `files`.
"""
