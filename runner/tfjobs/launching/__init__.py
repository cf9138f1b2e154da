"""A launch: `plan`, `retry` and `packing` decide, and are pure; `loop` does the I/O."""
