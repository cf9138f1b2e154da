"""Keras 2 and 3: recording, overriding and resuming `fit` and `evaluate`."""
