"""The rows of a table that a run had in each split. The output folder has none, so they are read again."""

import os
from typing import Any

import numpy as np
import pandas as pd

from sweep._util.locations import locate
from sweep.data.tables.encoding import Column
from sweep.data.tables.numbers import Numbers
from sweep.data.tables.opening import open_sheet
from sweep.data.tables.splits import Splitter
from sweep.data.tables.table import Roles, read_table
from sweep.errors import InputError
from sweep.predict.preprocessing import Preprocessing
from sweep.settings.values import Settings, columns_in


def table_rows(
    settings: Settings,
    preprocessing: Preprocessing,
    fold: int | None,
    digest: str | None,
    split: str,
    data: Any,
) -> tuple[pd.DataFrame, np.ndarray]:
    """The index of `X` counts the table's rows that have a target, from 0. `y` is without label noise."""
    if data is None:
        raise InputError(
            f'Rows of a table are not stored. Give it again, as in rows("{split}", frame_or_file).'
        )
    # No guess is made again: the digest tells whether this is the table.
    rules = preprocessing.rules._replace(numeric=[each.name for each in preprocessing.inputs if each.varies])
    drop, group = columns_in(settings.get("drop")), settings.get("group")
    roles = Roles(
        preprocessing.targets, drop, group, settings["problem"], rules, preprocessing.groups_repeats, False
    )
    place, name = (locate(data), str(data)) if isinstance(data, str | os.PathLike) else (data, "data")
    table = read_table(open_sheet(place, name, preprocessing.form, preprocessing.targets), roles)
    if table.digest != digest:
        raise InputError(f"{table.name} is not the table that this run was trained on, or has changed since.")
    splits = Splitter(table, settings).used_rows(fold or 0)
    if split not in splits:
        raise InputError(f'{table.name} gave this run no "{split}" rows, only {" and ".join(splits)}.')
    rows = splits[split]
    X = pd.DataFrame({name: _values(column)[rows] for name, column in table.inputs.items()}, index=rows)
    if table.labels:
        return X, np.array(table.classes)[table.labels.codes[rows]]
    y = np.stack([_values(column)[rows] for column in table.targets.values()], axis=1)
    return X, y[:, 0] if y.shape[1] == 1 else y


def _values(column: Column) -> np.ndarray:
    return column.values if isinstance(column, Numbers) else np.array(column.spellings, object)[column.codes]
