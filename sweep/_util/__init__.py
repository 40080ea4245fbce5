"""Plumbing that knows nothing of networks: text, memory, signals, random streams, paths and processes."""
