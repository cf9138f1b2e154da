"""Moving an attempt's files from one machine or folder to another."""
