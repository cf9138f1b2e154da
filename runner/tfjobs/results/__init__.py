"""The results folder, which is the only truth, and the dataset that is derived from it."""
