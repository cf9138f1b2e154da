"""The live view that a launch and `status --watch` share. It reads only what is new each time."""
