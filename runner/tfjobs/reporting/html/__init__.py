"""`report.html`: its data, and in `page/` the scripts that draw it."""
