"""manifest.json: what a folder holds, for people and scripts. It can be rebuilt from the parts."""

import importlib.metadata
import json
import platform
import re
from collections.abc import Sequence
from typing import Any, TypedDict

import pyarrow as pa

from sweep._util.locations import Location, read_start
from sweep.store.parts import FORMAT_VERSION
from sweep.store.stored_grid import StoredGrid

_LIBRARIES = ("jaxsweep", "jax", "jaxlib", "optax", "numpy", "pyarrow")
_HEADER_BYTES = 4096


class Origin(TypedDict):
    """The device and the library versions that trained the runs of a part."""

    device: str
    versions: dict[str, str]


def origin_here(device: str) -> Origin:
    """Returns the origin of runs that this installation trains on `device`."""
    versions = {name: importlib.metadata.version(name) for name in _LIBRARIES}
    return {"device": device, "versions": {"python": platform.python_version(), **versions}}


def manifest_bytes(grid: StoredGrid, origins: Sequence[Origin]) -> bytes:
    """Builds the content of manifest.json, for a grid whose runs have these origins."""
    versions: dict[str, list[str]] = {}
    for origin in origins:
        for library, version in origin["versions"].items():
            versions.setdefault(library, []).append(version)
    content = {
        "format_version": FORMAT_VERSION,  # first, for `read_format_version`
        "versions": {library: ", ".join(dict.fromkeys(used)) for library, used in versions.items()},
        "devices": list(dict.fromkeys(origin["device"] for origin in origins)),
        "grid": {"name": grid.name, "axes": grid.axes, "runs": grid.n_runs, **_describe_cells(grid)},
    }
    return json.dumps(content, indent=1).encode()


def parse_manifest(content: bytes) -> dict[str, Any]:
    """Parses manifest.json. The result is empty unless sweep wrote it."""
    try:
        manifest = json.loads(content)
    except ValueError:
        return {}
    is_ours = isinstance(manifest, dict) and type(manifest.get("format_version")) is int
    return manifest if is_ours else {}


def read_format_version(manifest: Location) -> int:
    """Returns the version that a manifest begins with, or 0. The rest, which can be long, is not read."""
    match = re.search(rb'"format_version":\s*(\d{1,9})', read_start(manifest, _HEADER_BYTES))
    return int(match[1]) if match else 0


def _describe_cells(grid: StoredGrid) -> dict[str, Any]:
    """Lists the settings that all cells share once, and then the rest of each cell's."""
    cells = grid.cells.select([name for name in grid.cells.column_names if name != "data_index"])
    never_shared = ("cell_id", *grid.axes)
    shared = [name for name in cells.column_names if name not in never_shared and _is_constant(cells[name])]
    return {
        "shared": _json_rows(cells.select(shared).slice(0, 1))[0],
        "cells": _json_rows(cells.drop_columns(shared)),
    }


def _is_constant(column: pa.ChunkedArray) -> bool:
    return column.slice(1).equals(column.slice(0, len(column) - 1))


def _json_rows(cells: pa.Table) -> list[dict[str, Any]]:
    """Converts cells to dicts without their nulls. As in a grid, a count stands for the seeds from 0."""
    rows = [{name: value for name, value in row.items() if value is not None} for row in cells.to_pylist()]
    for row in rows:
        if "seeds" in row and row["seeds"][-1] == len(row["seeds"]) - 1:
            row["seeds"] = len(row["seeds"])
    return rows
