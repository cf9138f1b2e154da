"""The commands that start from a manifest, or from a script in place of one."""
