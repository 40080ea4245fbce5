"""The paper's six claims as checks on ratios of test MSE."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from sweep.studies.claims import PERCENT, Check, Claim, paired
from sweep.studies.pomerat.published import MSE, PAIRINGS, SGD_GAIN, SIGMOID_GAIN, TABLE_1
from sweep.studies.results import Missing, Results

_SAME = 5.0  # percent that count as no difference: half of the smallest that the paper reports as one


def _log_mse(results: Results, reading: str, epoch: int | None = None, **where: Any) -> pd.Series:
    return np.log(results.per_seed(MSE, epoch, reading=reading, **where))


def _several(results: Results, axis: str) -> list[Any]:
    if len(values := results.values(axis)) < 2:
        raise Missing(f"it needs several values of {axis}, which this grid lacks")
    return values


def _change(new: float, old: float) -> float:
    return 100 * (new / old - 1)


def _sigmoid_beats_relu(results: Results, reading: str) -> Iterator[Check]:
    ratio = paired(
        *(_log_mse(results, reading, optimizer="adam", activation=name) for name in ("sigmoid", "relu"))
    )
    yield Check({"MSE of sigmoid against ReLU": ratio}, PERCENT, high=-SIGMOID_GAIN / 2, paper=-SIGMOID_GAIN)


def _error_falls_with_degree(results: Results, reading: str) -> Iterator[Check]:
    degrees = _several(results, "degree")
    logs = [_log_mse(results, reading, optimizer="adam", degree=degree) for degree in degrees]
    centred = np.array(degrees) - np.mean(degrees)
    slope = pd.concat(logs, axis=1, join="inner") @ centred / (centred @ centred)
    yield Check({"Under Adam, the fitted change in MSE per degree": slope}, PERCENT, high=0)


def _layout_hardly_matters(results: Results, reading: str) -> Iterator[Check]:
    overall = _log_mse(results, reading, optimizer="adam")
    ratios = {
        f"Under Adam, MSE of a layout against the mean of all, furthest for {hidden}": paired(
            _log_mse(results, reading, optimizer="adam", hidden=hidden), overall
        )
        for hidden in _several(results, "hidden")
    }
    yield Check(ratios, PERCENT, -_SAME, _SAME)


def _sgd_is_far_better(results: Results, reading: str) -> Iterator[Check]:
    def after_3(optimizer: str) -> pd.Series:
        return _log_mse(results, reading, 3, optimizer=optimizer, activation="relu", degree=[1, 2, 3])

    for name in ("Adam", "RMSprop"):
        ratio = paired(after_3("sgd"), after_3(name.lower()))
        yield Check({f"MSE of SGD against {name}": ratio}, PERCENT, high=-SGD_GAIN / 2, paper=-SGD_GAIN)


def _sgd_leads_at_first(results: Results, reading: str) -> Iterator[Check]:
    for epoch, low, high in [(1, -np.inf, -_SAME), (3, -_SAME, _SAME)]:
        adam, sgd = (_log_mse(results, reading, epoch, **cells) for cells in PAIRINGS.values())
        paper = _change(TABLE_1["SGD/ReLU"][epoch], TABLE_1["Adam/sigmoid"][epoch])
        what = f"MSE of SGD/ReLU against Adam/sigmoid after epoch {epoch}"
        yield Check({what: paired(sgd, adam)}, PERCENT, low, high, paper)


def _both_overfit(results: Results, reading: str) -> Iterator[Check]:
    for name, cells in PAIRINGS.items():
        ratio = paired(*(_log_mse(results, reading, epoch, **cells) for epoch in (5, 3)))
        paper = _change(TABLE_1[name][5], TABLE_1[name][3])
        yield Check({f"MSE of {name} after epoch 5 against epoch 3": ratio}, PERCENT, _SAME, paper=paper)


CLAIMS = (
    Claim(f"Under Adam, sigmoid is {SIGMOID_GAIN}% better than ReLU.", _sigmoid_beats_relu),
    Claim("MSE falls as the degree rises.", _error_falls_with_degree),
    Claim("The hidden layout hardly matters.", _layout_hardly_matters),
    Claim(
        f"With ReLU after 3 epochs, SGD is {SGD_GAIN}% better than Adam or RMSprop for degrees 1 to 3.",
        _sgd_is_far_better,
    ),
    Claim("SGD/ReLU leads Adam/sigmoid at first, and they meet by epoch 3.", _sgd_leads_at_first),
    Claim("Both overfit by epoch 5.", _both_overfit),
)
