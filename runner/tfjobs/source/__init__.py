"""The user's code: which files trials get, how values reach them, and each trial's own copy."""
