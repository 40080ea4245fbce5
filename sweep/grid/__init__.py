"""Turns a TOML file or a dict, and any overrides, into validated cells."""

from sweep.grid.cells import Cell, Grid
from sweep.grid.source import GridSource, read_grid

__all__ = ["Cell", "Grid", "GridSource", "read_grid"]
