"""A study's runs, looked up by the paper's own terms."""

import functools
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from sweep._util.text import assignments
from sweep.stats.scores import is_diverged, values_of
from sweep.store import Folder, StoredGrid, curves_table


class Missing(Exception):
    """The runs lack something that a claim or a figure needs. The message says what."""


class Results:
    def __init__(self, folder: Folder, grid: StoredGrid, runs: pd.DataFrame) -> None:
        self.folder, self.grid, self.runs = folder, grid, runs
        self.cells = grid.cells.drop_columns("seeds").to_pandas()
        self._matrices: dict[tuple[str, int | None], pd.DataFrame] = {}

    @functools.cached_property
    def curves(self) -> pd.DataFrame:
        """Without their settings, which would take many times the memory."""
        bare = self.grid._replace(cells=self.grid.cells.select(["problem", "cell_id", "seeds"]))
        return curves_table(self.folder, [bare], self.runs["run_id"]).to_pandas()

    def values(self, axis: str) -> list[Any]:
        return self.cells[axis].dropna().unique().tolist() if axis in self.cells else []

    def cell_ids(self, **where: Any) -> pd.Series:
        """A list stands for all its values, each of which must be there."""
        cells = self.cells
        for name, wanted in where.items():
            wanted = wanted if isinstance(wanted, list) else [wanted]
            cells = cells[cells[name].isin(wanted)] if name in cells else cells.iloc[:0]
            if absent := [value for value in wanted if cells.empty or value not in cells[name].array]:
                raise Missing(f"it needs cells with {assignments({name: absent[0]})}, which this grid lacks")
        return cells["cell_id"]

    def select(self, metric: str, epoch: int | None = None, **where: Any) -> pd.DataFrame:
        """The runs of these cells, with the metric as it was after `epoch`, by default the last."""
        runs = self.runs[self.runs["cell_id"].isin(self.cell_ids(**where))]
        if metric not in runs:
            raise Missing(f"it needs {metric}, which these runs lack")
        if epoch is not None:
            then = self.curves[self.curves["epoch"] == epoch].set_index("run_id")[metric]
            if then.empty:
                raise Missing(f"it needs epoch {epoch}, which these runs did not record")
            runs = runs[runs["run_id"].isin(then.index)]
            runs = runs.assign(**{metric: then[runs["run_id"]].to_numpy()})
        runs = runs[runs[metric].notna() | is_diverged(runs)]
        if runs.empty:
            raise Missing("its runs have not finished, or were left out")
        return runs

    def per_seed(self, metric: str, epoch: int | None = None, **where: Any) -> pd.Series:
        """The mean over these cells for each seed that has them all, a diverged run counting as worst."""
        ids = self.cell_ids(**where)
        if (metric, epoch) not in self._matrices:
            runs = self.select(metric, epoch)
            self._matrices[metric, epoch] = by_cell_and_seed(runs, values_of(runs, metric))
        return mean_per_seed(self._matrices[metric, epoch], ids)

    def curves_of(self, runs: pd.DataFrame, columns: Iterable[str] = ()) -> pd.DataFrame:
        return self.curves.merge(runs[["run_id", *columns]], on="run_id")


def by_cell_and_seed(runs: pd.DataFrame, values: np.ndarray) -> pd.DataFrame:
    return pd.Series(values, pd.MultiIndex.from_frame(runs[["cell_id", "seed"]])).unstack()


def mean_per_seed(matrix: pd.DataFrame, cell_ids: pd.Series) -> pd.Series:
    means = matrix.reindex(cell_ids).mean(skipna=False).dropna()
    if means.empty:
        raise Missing("its runs have not finished, or were left out")
    return means
