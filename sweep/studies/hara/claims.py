"""The paper's six claims as checks on test accuracy and on learning curves."""

import statistics
from collections.abc import Iterator

import numpy as np
import pandas as pd

from sweep.stats.scores import values_of
from sweep.studies.claims import EPOCHS, POINTS, Check, Claim, paired
from sweep.studies.hara.published import FUNCTIONS, SINGLE, TABLE_1, TABLE_2, TABLE_3, TABLE_4, TRIPLE, UNITS
from sweep.studies.results import Results, by_cell_and_seed, mean_per_seed

_MIXES = "DEFGHIJ"
_SAME = 0.5  # points: a mix this close to the average of its parts is that average


def _accuracy(results: Results, condition: str, network: str | list[str]) -> pd.Series:
    return results.per_seed("test_accuracy", condition=condition, combination=network)


def _lead(results: Results, condition: str, network: str, rival: str) -> pd.Series:
    return _gap(_accuracy(results, condition, network), _accuracy(results, condition, rival))


def _gap(first: pd.Series, second: pd.Series) -> pd.Series:
    """Accuracies of 0 are of diverged runs. Between two of them nothing was measured."""
    return paired(first, second).mask((first == 0) & (second == 0))


def _one_sigmoid_fails(results: Results) -> Iterator[Check]:
    for function, network in zip(FUNCTIONS[1:], SINGLE[1:], strict=True):
        paper = (sum(TABLE_1[network][2:]) - sum(TABLE_1["sigmoid1"][2:])) / 2
        lead = _lead(results, "clean", network, "sigmoid1")
        yield Check(
            {f"Accuracy of one {function} unit minus one sigmoid unit": lead}, POINTS, paper / 2, paper=paper
        )


def _triple_leads(results: Results, condition: str, network: str, rival: str) -> Check:
    table, named = TABLE_3 if condition == "clean" else TABLE_4, dict(zip(TRIPLE, FUNCTIONS, strict=True))
    what = f"Accuracy of three {named[network]} units ({network}) minus three {named[rival]} units ({rival})"
    paper = table[network][-1] - table[rival][-1]
    return Check({what: _lead(results, condition, network, rival)}, POINTS, 0, paper=paper)


def _gaussian_is_best_when_clean(results: Results) -> Iterator[Check]:
    return (_triple_leads(results, "clean", "C", rival) for rival in "AB")


def _gaussian_is_worst_when_noisy(results: Results) -> Iterator[Check]:
    return (_triple_leads(results, "noisy", network, "C") for network in "AB")


def _gaussian_is_fastest(results: Results) -> Iterator[Check]:
    for condition, when in [("noisy", "With noise"), ("clean", "Without noise")]:
        epochs = [_half_life(results, condition, network) for network in TRIPLE]
        for slow in (1, 0):
            what = (
                f"{when}, epochs until the training loss has made half of its fall, three {FUNCTIONS[slow]} "
                f"units minus three {FUNCTIONS[slow + 1]} units"
            )
            yield Check({what: paired(epochs[slow], epochs[slow + 1])}, EPOCHS, 0)


def _half_life(results: Results, condition: str, network: str) -> pd.Series:
    runs = results.select("train_loss", condition=condition, combination=network)
    curves = results.curves_of(runs)
    epochs, losses = curves["epoch"].to_numpy(), values_of(curves, "train_loss")
    rows = curves.groupby("run_id").indices
    times = np.array([half_life(epochs[rows[run]], losses[rows[run]]) for run in runs["run_id"]])
    return mean_per_seed(
        by_cell_and_seed(runs, times), results.cell_ids(condition=condition, combination=network)
    )


def half_life(epochs: np.ndarray, losses: np.ndarray) -> float:
    """When the loss is first halfway from its first value to its last. Infinite if it does not fall."""
    if not losses[-1] < losses[0]:
        return np.inf
    half = (losses[0] + losses[-1]) / 2
    after = int(np.argmax(losses <= half))
    return float(np.interp(half, losses[[after, after - 1]], epochs[[after, after - 1]]))


def _noise_makes_robust(results: Results) -> Iterator[Check]:
    gain = _gap(*(_accuracy(results, condition, [*TABLE_2]) for condition in ("noisy", "noisy_test")))
    paper = statistics.mean(sum(rates[2:]) - sum(rates[:2]) for rates in TABLE_2.values()) / 2
    what = "Accuracy on noisy signals, trained with noise minus trained without, over the networks of Table 2"
    yield Check({what: gain}, POINTS, 0, paper=paper)


def _mixes_are_their_own(results: Results) -> Iterator[Check]:
    pure = pd.concat([_accuracy(results, "clean", network) for network in TRIPLE], axis=1, join="inner")
    surplus = {
        f"Accuracy of a mix minus that of A, B and C averaged by its units, furthest for {mix}": _gap(
            _accuracy(results, "clean", mix), pure @ np.array(UNITS[mix]) / 3
        )
        for mix in _MIXES
    }
    yield Check(surplus, POINTS, -_SAME, _SAME, is_negated=True)
    paper = TABLE_3["C"][-1] - TABLE_3["D"][-1]
    yield Check({"Accuracy of C minus D": _lead(results, "clean", "C", "D")}, POINTS, 0, paper=paper)
    leads = {
        f"Accuracy of D minus each other combination but C and M, lowest against {rival}": _lead(
            results, "clean", "D", rival
        )
        for rival in TABLE_3
        if rival not in "CDM"  # M ties D in the paper's own table
    }
    yield Check(leads, POINTS, 0)


CLAIMS = (
    Claim("One sigmoid unit fails where one sine or Gaussian unit works.", _one_sigmoid_fails),
    Claim(
        "Without noise, Gaussian units are the most accurate of the three kinds.",
        _gaussian_is_best_when_clean,
    ),
    Claim("Gaussian units converge fastest, and sigmoid units slowest.", _gaussian_is_fastest),
    Claim("With noise, sigmoid and sine units beat Gaussian ones.", _gaussian_is_worst_when_noisy),
    Claim("Training with noise makes networks robust to it.", _noise_makes_robust),
    Claim(
        "A mix is not the average of its parts, and without noise D is second only to C.",
        _mixes_are_their_own,
    ),
)
