"""Plug-ins: users' own activations, losses, optimizers and tasks.

Each is imported, gets a setting per keyword argument, and goes to workers exactly as it was hashed.
"""
