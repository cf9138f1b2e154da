"""Files on disk: listing them, telling their versions apart, and each trial's copy of the project.

It knows nothing of what they mean. It may use `core` and `manifest`.
"""
