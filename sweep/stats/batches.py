"""`batch_size = "full"` is stored as a number of rows. Across sets of several sizes it is one choice."""

import numpy as np
import pandas as pd

from sweep.stats.design import cells_of, is_crossed, numbers_of

FULL = "full"


def is_full_batch(runs: pd.DataFrame) -> np.ndarray:
    return runs["batch_size"].to_numpy() >= _training_rows(runs)


def with_full_batches(runs: pd.DataFrame) -> pd.DataFrame:
    """Where the batch size follows the number of training rows, it becomes text, and those sizes "full"."""
    if "batch_size" not in runs or not pd.api.types.is_numeric_dtype(runs["batch_size"]):
        return runs
    cells = cells_of(runs)
    sizes = pd.DataFrame({"batch": cells["batch_size"].to_numpy(), "rows": _training_rows(cells)})
    full = sizes[is_full_batch(cells)]
    follows = full["batch"].nunique() > 1 and full["rows"].nunique() == sizes["rows"].nunique()
    if not follows or is_crossed(sizes, ["batch"], ["rows"]):
        return runs
    return runs.assign(batch_size=runs["batch_size"].astype(str).mask(is_full_batch(runs), FULL))


def _training_rows(runs: pd.DataFrame) -> np.ndarray:
    """A table's runs count theirs, and a generated task has `n_train`."""
    return numbers_of(runs, "rows_train", numbers_of(runs, "n_train", np.nan))
