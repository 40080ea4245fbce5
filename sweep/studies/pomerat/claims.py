"""The paper's six claims as checks on ratios of test MSE.

A ratio is measured as a difference of logarithms, and reported as a change in percent.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from sweep.studies.claims import PERCENT, Check, Claim, paired_difference
from sweep.studies.pomerat.published import MSE, PAIRINGS, SGD_GAIN, SIGMOID_GAIN, TABLE_1
from sweep.studies.results import MissingResults, Results

_TOLERANCE = 5.0  # percent that count as no difference: half of the smallest that the paper reports as one


def _log_mse(results: Results, reading: str, epoch: int | None = None, **where: Any) -> pd.Series:
    """Returns the logarithm of these cells' mean MSE, for each seed."""
    return np.log(results.per_seed(MSE, epoch, reading=reading, **where))


def _require_several_values(results: Results, axis: str) -> list[Any]:
    values = results.axis_values(axis)
    if len(values) < 2:
        raise MissingResults(f"it needs several values of {axis}, which this grid lacks")
    return values


def _percent_change(new: float, old: float) -> float:
    return 100 * (new / old - 1)


def _sigmoid_beats_relu(results: Results, reading: str) -> Iterator[Check]:
    sigmoid = _log_mse(results, reading, optimizer="adam", activation="sigmoid")
    relu = _log_mse(results, reading, optimizer="adam", activation="relu")
    effects = {"MSE of sigmoid against ReLU": paired_difference(sigmoid, relu)}
    yield Check(effects, PERCENT, high=-SIGMOID_GAIN / 2, paper=-SIGMOID_GAIN)


def _error_falls_with_degree(results: Results, reading: str) -> Iterator[Check]:
    degrees = _require_several_values(results, "degree")
    by_degree = [_log_mse(results, reading, optimizer="adam", degree=degree) for degree in degrees]
    centred = np.array(degrees) - np.mean(degrees)
    slope = pd.concat(by_degree, axis=1, join="inner") @ centred / (centred @ centred)  # by least squares
    yield Check({"Under Adam, the fitted change in MSE per degree": slope}, PERCENT, high=0)


def _layout_hardly_matters(results: Results, reading: str) -> Iterator[Check]:
    overall = _log_mse(results, reading, optimizer="adam")
    effects = {}
    for hidden in _require_several_values(results, "hidden"):
        description = f"Under Adam, MSE of a layout against the mean of all, furthest for {hidden}"
        layout = _log_mse(results, reading, optimizer="adam", hidden=hidden)
        effects[description] = paired_difference(layout, overall)
    yield Check(effects, PERCENT, low=-_TOLERANCE, high=_TOLERANCE)


def _sgd_is_far_better(results: Results, reading: str) -> Iterator[Check]:
    def after_3_epochs(optimizer: str) -> pd.Series:
        return _log_mse(results, reading, epoch=3, optimizer=optimizer, activation="relu", degree=[1, 2, 3])

    for rival in ("Adam", "RMSprop"):
        log_ratio = paired_difference(after_3_epochs("sgd"), after_3_epochs(rival.lower()))
        yield Check({f"MSE of SGD against {rival}": log_ratio}, PERCENT, high=-SGD_GAIN / 2, paper=-SGD_GAIN)


def _sgd_leads_at_first(results: Results, reading: str) -> Iterator[Check]:
    for epoch, low, high in [(1, -np.inf, -_TOLERANCE), (3, -_TOLERANCE, _TOLERANCE)]:
        adam = _log_mse(results, reading, epoch, **PAIRINGS["Adam/sigmoid"])
        sgd = _log_mse(results, reading, epoch, **PAIRINGS["SGD/ReLU"])
        paper = _percent_change(TABLE_1["SGD/ReLU"][epoch], TABLE_1["Adam/sigmoid"][epoch])
        description = f"MSE of SGD/ReLU against Adam/sigmoid after epoch {epoch}"
        yield Check({description: paired_difference(sgd, adam)}, PERCENT, low, high, paper)


def _both_overfit(results: Results, reading: str) -> Iterator[Check]:
    for name, settings in PAIRINGS.items():
        after_5 = _log_mse(results, reading, epoch=5, **settings)
        after_3 = _log_mse(results, reading, epoch=3, **settings)
        paper = _percent_change(TABLE_1[name][5], TABLE_1[name][3])
        description = f"MSE of {name} after epoch 5 against epoch 3"
        yield Check({description: paired_difference(after_5, after_3)}, PERCENT, low=_TOLERANCE, paper=paper)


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
