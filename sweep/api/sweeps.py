"""Running and loading sweeps from Python."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal

import pandas as pd

from sweep.errors import InputError
from sweep.runtime.launch import RunOptions, open_launch
from sweep.store import Folder, curves_table, runs_table, to_frame
from sweep.store.versions import with_later_settings, with_versions_apart

if TYPE_CHECKING:
    from sweep.grid import GridSource
    from sweep.planning.planner import Plan


def run(
    grid: GridSource,
    overrides: Mapping[str, Any] | None = None,
    *,
    data: Any = None,
    out: str | os.PathLike[str] | None = None,
    device: str | None = None,
    workers: int | None = None,
    shard: str | tuple[int, int] | None = None,
    executor: Any = None,
    progress: bool = True,
) -> pd.DataFrame:
    """Trains the runs of a grid that its output folder lacks, and returns them all, as in runs.parquet.

    Args:
        grid: A TOML file, the name of a shipped grid ("hara", "pomerat"), or a dict shaped like the file.
            A dict may hold functions, DataFrames and `(X, y)` where the file would name them.
        overrides: As on the command line: a value replaces a setting or an axis, a list makes an axis,
            and names pick among named cases.
        data: A DataFrame, `(X, y)` or a file, in place of the grid's `data`.
        out: The output folder: a path, or an `s3://` or `gs://` URL. By default `outputs/<grid name>`, and
            `outputs/grid` for a dict.
        device: "cpu", "gpu", "tpu" or "virtual". By default, the cores or the accelerator, whichever
            will finish first.
        workers: How many CPU cores or devices to use, on Dask for each of its workers. By default, all.
        shard: "I/N" or `(I, N)` trains only share I of N, counted from 0.
        executor: Trains on a Dask cluster, given as a `Client` or its scheduler's address, or through any
            `concurrent.futures.Executor`.
        progress: Whether to show what was understood of a table, and progress, on standard error.
    """
    options = RunOptions(out, device, workers, shard, executor)
    with open_launch(grid, _with_data(overrides, data), options) as launch:
        return to_frame(launch.run(progress))


def plan(
    grid: GridSource,
    overrides: Mapping[str, Any] | None = None,
    *,
    data: Any = None,
    out: str | os.PathLike[str] | None = None,
    device: str | None = None,
    workers: int | None = None,
    shard: str | tuple[int, int] | None = None,
    executor: Any = None,
) -> Plan:
    """Checks a grid and estimates what `run` would take with the same arguments. It writes nothing."""
    options = RunOptions(out, device, workers, shard, executor)
    with open_launch(grid, _with_data(overrides, data), options) as launch:
        return launch.plan


def load(
    out: str | os.PathLike[str], table: Literal["runs", "curves"] = "runs", *, all: bool = False
) -> pd.DataFrame:
    """Reads the finished runs of the grid that ran last in a folder, also mid-sweep or after a kill.

    Args:
        out: The output folder, here or in a bucket.
        table: "runs" for a row per run, or "curves" for a row per run and epoch, with the run's settings.
        all: Whether to add the runs of earlier grids in this folder.
    """
    if table not in ("runs", "curves"):
        raise InputError(f'table: expected "runs" or "curves", got "{table}".')
    folder = Folder(out)
    grids = [folder.current_grid()]
    if all:
        grids = list(with_later_settings(list(folder.grids())))
        grids = list(with_versions_apart(grids))
    read_table = runs_table if table == "runs" else curves_table
    return to_frame(read_table(folder, grids))


def _with_data(overrides: Mapping[str, Any] | None, data: Any) -> Mapping[str, Any] | None:
    """Adds the `data` argument to the overrides."""
    if data is None:
        return overrides
    return {**(overrides or {}), "data": data}
