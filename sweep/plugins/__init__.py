"""Plug-ins: users' own models, objectives, metrics and other functions.

Each is imported, gets a setting per keyword argument, and goes to workers exactly as it was hashed.
"""
