"""Finding, comparing, saving and restoring the objects that a segment can reach."""
