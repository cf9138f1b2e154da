"""Running the user's code, handing it the trial's values, and making sense of how it ends.

`trial` is where the user's process begins. It may use every package but `supervisor`.
"""
