"""What happens when an attempt ends: judging it, explaining a failure, and storing both."""
