"""The rows of the results, and the Parquet files that hold them.

It may use `store` and the layers below that.
"""
