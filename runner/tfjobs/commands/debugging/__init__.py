"""`tfjobs debug`, which runs one trial again."""
