"""What the worker asks of the operating system: memory, processes, secrets and a quick exit.

It may use `user_code` and `protocol`.
"""
