"""Training one tile. Only workers import this package."""
