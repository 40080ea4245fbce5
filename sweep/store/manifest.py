"""manifest.json: what a folder holds, for people and scripts. It can be rebuilt from the parts."""

import contextlib
import importlib.metadata
import json
import platform
import re
from collections.abc import Sequence
from typing import Any, TypedDict

import pyarrow as pa

from sweep._util.locations import Location, read_start
from sweep.store.parts import FORMAT_VERSION
from sweep.store.schema import StoredGrid

_LIBRARIES = ("jaxsweep", "jax", "jaxlib", "optax", "numpy", "pyarrow")


class Origin(TypedDict):
    """What trained the runs of a part."""

    device: str
    versions: dict[str, str]


def origin_here(device: str) -> Origin:
    versions = {name: importlib.metadata.version(name) for name in _LIBRARIES}
    return {"device": device, "versions": {"python": platform.python_version(), **versions}}


def manifest_bytes(grid: StoredGrid, origins: Sequence[Origin]) -> bytes:
    versions: dict[str, dict[str, None]] = {}
    for origin in origins:
        for name, version in origin["versions"].items():
            versions.setdefault(name, {})[version] = None
    content = {
        "format_version": FORMAT_VERSION,
        "versions": {name: ", ".join(found) for name, found in versions.items()},
        "devices": [*dict.fromkeys(origin["device"] for origin in origins)],
        "grid": {"name": grid.name, "axes": grid.axes, "runs": grid.n_runs, **_resolved(grid)},
    }
    return json.dumps(content, indent=1).encode()


def parse_manifest(content: bytes) -> dict[str, Any]:
    """Empty unless sweep wrote it."""
    with contextlib.suppress(ValueError):
        if isinstance(found := json.loads(content), dict) and type(found.get("format_version")) is int:
            return found
    return {}


def version_in(manifest: Location) -> int:
    """0 if it names none. The rest, which can be long, is not read."""
    found = re.search(rb'"format_version":\s*(\d{1,9})', read_start(manifest, 4096))
    return int(found[1]) if found else 0


def _resolved(grid: StoredGrid) -> dict[str, Any]:
    """What all cells share stands once."""
    cells = grid.cells.select([name for name in grid.cells.column_names if name != "data_index"])
    own = ("cell_id", *grid.axes)
    shared = [name for name in cells.column_names if name not in own and _is_constant(cells[name])]
    return {
        "shared": _rows(cells.select(shared).slice(0, 1))[0],
        "cells": _rows(cells.drop_columns(shared)),
    }


def _is_constant(column: pa.ChunkedArray) -> bool:
    return column.slice(1).equals(column.slice(0, len(column) - 1))


def _rows(cells: pa.Table) -> list[dict[str, Any]]:
    """As in a grid, a count stands for the seeds from 0."""
    rows = [{name: value for name, value in row.items() if value is not None} for row in cells.to_pylist()]
    for row in rows:
        if "seeds" in row and row["seeds"][-1] == len(row["seeds"]) - 1:
            row["seeds"] = len(row["seeds"])
    return rows
