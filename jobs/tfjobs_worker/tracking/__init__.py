"""Following what a trial does with files and servers, from its supervisor.

It records what the trial used, shows it the project's ignored files, and keeps it from reading a
file that another trial wrote. It may use `system` and `protocol`.
"""
