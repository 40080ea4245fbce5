"""Recovers the rows of a table that a run had in each split.

The output folder holds no rows, so the table is read and split again.
"""

import os
from typing import Any

import numpy as np
import pandas as pd

from sweep._util.locations import locate
from sweep.data.tables.encoding import Column
from sweep.data.tables.numbers import Numbers
from sweep.data.tables.opening import open_sheet
from sweep.data.tables.splits import Splitter
from sweep.data.tables.table import Roles, Table, read_table
from sweep.errors import InputError
from sweep.predict.preprocessing import Preprocessing
from sweep.settings.values import Settings, columns_in


def read_split(
    settings: Settings,
    preprocessing: Preprocessing,
    fold: int | None,
    digest: str | None,
    split: str,
    data: Any,
) -> tuple[pd.DataFrame, np.ndarray]:
    """Returns the raw `X` and `y` of one split of a run's table, which `data` gives again.

    The index of `X` counts the table's rows that have a target, from 0. `y` is without label noise.
    """
    if data is None:
        raise InputError(
            f'Rows of a table are not stored. Give it again, as in rows("{split}", frame_or_file).'
        )
    table = _read_as_in_training(data, settings, preprocessing)
    if table.digest != digest:
        raise InputError(f"{table.name} is not the table that this run was trained on, or has changed since.")
    splits = Splitter(table, settings).used_rows(fold or 0)
    if split not in splits:
        raise InputError(f'{table.name} gave this run no "{split}" rows, only {" and ".join(splits)}.')
    rows = splits[split]
    X = pd.DataFrame({name: _raw_values(column)[rows] for name, column in table.inputs.items()}, index=rows)
    if table.labels:
        return X, np.array(table.classes)[table.labels.codes[rows]]
    y = np.stack([_raw_values(column)[rows] for column in table.targets.values()], axis=1)
    return X, y[:, 0] if y.shape[1] == 1 else y


def _read_as_in_training(data: Any, settings: Settings, preprocessing: Preprocessing) -> Table:
    """Reads a table with the stored decisions. No guess is made again: its digest tells if it is the same."""
    numeric = [column.name for column in preprocessing.inputs if column.varies]
    roles = Roles(
        target=preprocessing.targets,
        drop=columns_in(settings.get("drop")),
        group=settings.get("group"),
        problem=settings["problem"],
        rules=preprocessing.rules._replace(numeric=numeric),
        group_repeats=preprocessing.groups_repeats,
        check_totals=False,
    )
    is_file = isinstance(data, str | os.PathLike)
    source = locate(data) if is_file else data
    name = str(data) if is_file else "data"
    return read_table(open_sheet(source, name, preprocessing.file_format, preprocessing.targets), roles)


def _raw_values(column: Column) -> np.ndarray:
    if isinstance(column, Numbers):
        return column.values
    return np.array(column.spellings, object)[column.codes]
