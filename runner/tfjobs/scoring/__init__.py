"""Works out models, scores and leaks from what an attempt recorded.

It may use `core` and `manifest`.
"""
