"""The commands that compare, report and export results."""
