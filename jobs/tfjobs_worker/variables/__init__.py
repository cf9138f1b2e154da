"""Seeing which environment variables the user's code asks for, and refusing any that is withheld.

Every Python process of a trial imports it. It may use `system`, `user_code` and `protocol`.
"""
