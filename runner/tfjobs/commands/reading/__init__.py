"""The commands that inspect or maintain a results folder."""
