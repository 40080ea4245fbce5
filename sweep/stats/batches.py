"""Recognises `batch_size = "full"`, which is stored as a number of rows.

Across data sets of several sizes, those numbers are one choice and not several.
"""

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from sweep.stats.design import cells_of, is_crossed, numbers_of

FULL = "full"


def is_full_batch(runs: pd.DataFrame) -> np.ndarray:
    """Tells the runs whose batches hold all training rows."""
    return runs["batch_size"].to_numpy() >= _count_training_rows(runs)


def with_full_batches(runs: pd.DataFrame) -> pd.DataFrame:
    """Writes "full" for batch sizes that follow the number of training rows, which makes the column text."""
    if "batch_size" not in runs or not is_numeric_dtype(runs["batch_size"]):
        return runs
    cells = cells_of(runs)
    sizes = pd.DataFrame({"batch": cells["batch_size"].to_numpy(), "rows": _count_training_rows(cells)})
    full = sizes[is_full_batch(cells)]
    follows_rows = full["batch"].nunique() > 1 and full["rows"].nunique() == sizes["rows"].nunique()
    if not follows_rows or is_crossed(sizes, ["batch"], ["rows"]):
        return runs
    return runs.assign(batch_size=runs["batch_size"].astype(str).mask(is_full_batch(runs), FULL))


def _count_training_rows(runs: pd.DataFrame) -> np.ndarray:
    """Reads `rows_train` for a table's runs, and `n_train` for those of a generated task."""
    return numbers_of(runs, "rows_train", default=numbers_of(runs, "n_train", np.nan))
