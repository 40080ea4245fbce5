"""The extra metrics in the parts, and the rows that are stored again to add one.

A run that lacks a metric trains again, and its new row replaces the old. The old row still lends its own
metrics, if it agrees with the new one. On other hardware the run may have gone another way.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import NotRequired, TypedDict

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sweep.errors import InputError
from sweep.grid import Grid
from sweep.spec.tile import extra_columns, version_of
from sweep.store.schema import CURVE, EXTRA, VERSION

_AGREED_ON = ("train_loss", "diverged_epoch", "best_epoch")
_TOLERANCE = 1e-5


class StoredMetric(TypedDict):
    """An extra metric, as a stored grid asks for it."""

    function: str  # as the grid names it
    name: str
    columns: list[str]
    cells: dict[str, list[str]]  # the ids of the cells that ask for it, by its version in them
    suffix: NotRequired[str]  # of its columns, where an earlier version of the function is read


def stored_metrics(grid: Grid, taken: Collection[str]) -> list[StoredMetric]:
    """Describes a grid's extra metrics. `taken` are the names of its other columns."""
    metrics: dict[str, StoredMetric] = {}
    for cell in grid.cells:
        for metric in cell.metrics:
            function = metric.plugin.packed.name if metric.plugin else metric.name
            stored = metrics.setdefault(
                metric.name, StoredMetric(function=function, name=metric.name, columns=[], cells={})
            )
            columns = extra_columns(metric, [split for split, _ in cell.data.shapes[0].splits])
            if stored["function"] != function or any(column in taken for column in columns):
                raise InputError(f'metrics: the results already have a "{metric.name}". Rename the function.')
            stored["columns"] = max(stored["columns"], columns, key=len)
            stored["cells"].setdefault(version_of(metric), []).append(cell.id)
    return list(metrics.values())


def column_names(metrics: Iterable[StoredMetric]) -> list[str]:
    """Names the columns that these metrics have in the tables."""
    names = (column + metric.get("suffix", "") for metric in metrics for column in metric["columns"])
    return list(dict.fromkeys(names))


def is_needed(column: str, metrics: Sequence[StoredMetric] = (), prefix: str = VERSION) -> bool:
    """Tells whether a column of the parts is needed to read these metrics' columns with this prefix."""
    if column.startswith(VERSION):
        return True
    is_value = any(column == prefix + name for metric in metrics for name in metric["columns"])
    return is_value or (bool(metrics) and column in ("cell_id", *_AGREED_ON))


def replaces_earlier(stored: pa.Table) -> np.ndarray:
    """Tells of each row whether it has some extra metric, and so replaces any earlier row of its run."""
    has_version = [
        stored[name].is_valid().to_numpy() for name in stored.column_names if name.startswith(VERSION)
    ]
    return np.any(has_version, axis=0) if has_version else np.zeros(len(stored), bool)


def precedence(stored: pa.Table) -> np.ndarray:
    """Orders rows, which are given oldest first, so that the first of each run is the one that counts."""
    replaces = replaces_earlier(stored)
    return np.concatenate([np.flatnonzero(replaces)[::-1], np.flatnonzero(~replaces)])


def resolved(stored: pa.Table, metrics: Sequence[StoredMetric] = (), prefix: str = EXTRA) -> pa.Table:
    """Puts the row that counts first for each run, with the values of the metrics that its cell asks for.

    `prefix` is `EXTRA` for the final values, or `EXTRA_CURVE` for curves, which come out as other curves do.
    """
    stored = _in_precedence(stored)
    kind, new_prefix = (pa.float64(), EXTRA) if prefix == EXTRA else (pa.large_list(pa.float64()), CURVE)
    # By a column's stored and new names. Where several grids ask for it, the first counts.
    rows_by_column: defaultdict[tuple[str, str], list[pa.ChunkedArray]] = defaultdict(list)
    for metric in metrics:
        rows = _rows_with(stored, metric)
        for column in metric["columns"]:
            rows_by_column[prefix + column, new_prefix + column + metric.get("suffix", "")].append(rows)

    names = [name for name in stored.column_names if not name.startswith((VERSION, prefix))]
    columns = {name: stored[name] for name in names}
    for (name, new_name), alternatives in rows_by_column.items():
        values = stored[name] if name in stored.column_names else pa.nulls(len(stored), kind)
        columns.setdefault(new_name, values.take(pc.coalesce(*alternatives)))
    return pa.table(columns)


def complete_ids(stored: pa.Table, metrics: Sequence[StoredMetric]) -> pa.ChunkedArray:
    """Returns the ids of the runs that have every metric which their cells ask for."""
    stored = _in_precedence(stored)
    is_complete = np.ones(len(stored), bool)
    for metric in metrics:
        is_asked = _asked_versions(stored, metric).is_valid().to_numpy()
        is_complete &= ~is_asked | _rows_with(stored, metric).is_valid().to_numpy()
    return stored["run_id"].filter(is_complete)


def _in_precedence(stored: pa.Table) -> pa.Table:
    return stored.take(precedence(stored)) if replaces_earlier(stored).any() else stored


def _asked_versions(stored: pa.Table, metric: StoredMetric) -> pa.ChunkedArray:
    """Returns the version of a metric that each row's cell asks for, or null."""
    cell_ids = [cell_id for ids in metric["cells"].values() for cell_id in ids]
    versions = [version for version, ids in metric["cells"].items() for _ in ids]
    return pa.chunked_array([versions], pa.string()).take(pc.index_in(stored["cell_id"], pa.array(cell_ids)))


def _rows_with(stored: pa.Table, metric: StoredMetric) -> pa.ChunkedArray:
    """Finds for each row one of the same run that has the metric as it is asked for, or null."""
    column = VERSION + metric["name"]
    if column not in stored.column_names:
        return pa.chunked_array([pa.nulls(len(stored), pa.int32())])
    run_ids = stored["run_id"]
    is_usable = pc.equal(stored[column], _asked_versions(stored, metric)).fill_null(False).to_numpy()
    row_that_counts = pc.index_in(run_ids, run_ids).to_numpy()
    for name in _AGREED_ON:
        values = stored[name].cast(pa.float64()).to_numpy()
        is_usable = is_usable & np.isclose(
            values, values[row_that_counts], _TOLERANCE, atol=0, equal_nan=True
        )
    return pc.index_in(run_ids, pc.if_else(is_usable, run_ids, None))
