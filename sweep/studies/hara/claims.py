"""The paper's six claims as checks on test accuracy and on learning curves."""

import statistics
from collections.abc import Iterator

import numpy as np
import pandas as pd

from sweep.stats.scores import values_of
from sweep.studies.claims import EPOCHS, POINTS, Check, Claim, paired_difference
from sweep.studies.hara.published import (
    FUNCTION_OF,
    SINGLE_UNIT,
    TABLE_1,
    TABLE_2,
    TABLE_3,
    TABLE_4,
    THREE_UNITS,
    UNITS,
)
from sweep.studies.results import Results, by_cell_and_seed, mean_per_seed

_MIXES = "DEFGHIJ"  # the networks with more than one kind of unit
_TOLERANCE = 0.5  # points: a mix this close to the average of its parts is that average


def _accuracy(results: Results, condition: str, network: str | list[str]) -> pd.Series:
    """Returns the test accuracy of a network, or the mean of several, for each seed."""
    return results.per_seed("test_accuracy", condition=condition, combination=network)


def _accuracy_gap(first: pd.Series, second: pd.Series) -> pd.Series:
    """Subtracts accuracies seed by seed.

    An accuracy of 0 is a diverged run's. Between two of them nothing was measured, so the gap is NaN.
    """
    return paired_difference(first, second).mask((first == 0) & (second == 0))


def _advantage(results: Results, condition: str, network: str, rival: str) -> pd.Series:
    """Returns how much more accurate a network is than its rival, for each seed."""
    return _accuracy_gap(_accuracy(results, condition, network), _accuracy(results, condition, rival))


def _one_sigmoid_fails(results: Results) -> Iterator[Check]:
    sigmoid, *others = SINGLE_UNIT
    for network in others:
        paper = (sum(TABLE_1[network][2:]) - sum(TABLE_1[sigmoid][2:])) / 2  # over the two test classes
        description = f"Accuracy of one {FUNCTION_OF[network]} unit minus one sigmoid unit"
        advantage = _advantage(results, "clean", network, sigmoid)
        yield Check({description: advantage}, POINTS, low=paper / 2, paper=paper)


def _beats(results: Results, condition: str, network: str, rival: str) -> Check:
    """Checks that one network of three equal units is more accurate than another."""
    description = (
        f"Accuracy of three {FUNCTION_OF[network]} units ({network}) minus three {FUNCTION_OF[rival]} "
        f"units ({rival})"
    )
    table = TABLE_3 if condition == "clean" else TABLE_4
    paper = table[network][-1] - table[rival][-1]
    return Check({description: _advantage(results, condition, network, rival)}, POINTS, low=0, paper=paper)


def _gaussian_is_best_when_clean(results: Results) -> Iterator[Check]:
    for rival in "AB":
        yield _beats(results, "clean", "C", rival)


def _gaussian_is_worst_when_noisy(results: Results) -> Iterator[Check]:
    for network in "AB":
        yield _beats(results, "noisy", network, "C")


def _gaussian_is_fastest(results: Results) -> Iterator[Check]:
    for condition, when in [("noisy", "With noise"), ("clean", "Without noise")]:
        epochs = {network: _half_life_per_seed(results, condition, network) for network in THREE_UNITS}
        for slower, faster in [("B", "C"), ("A", "B")]:
            description = (
                f"{when}, epochs until the training loss has made half of its fall, three "
                f"{FUNCTION_OF[slower]} units minus three {FUNCTION_OF[faster]} units"
            )
            yield Check({description: paired_difference(epochs[slower], epochs[faster])}, EPOCHS, low=0)


def _half_life_per_seed(results: Results, condition: str, network: str) -> pd.Series:
    runs = results.select("train_loss", condition=condition, combination=network)
    curves = results.curves_of(runs)
    epochs = curves["epoch"].to_numpy()
    losses = values_of(curves, "train_loss")
    rows_of = curves.groupby("run_id").indices
    half_lives = np.array([half_life(epochs[rows_of[run]], losses[rows_of[run]]) for run in runs["run_id"]])
    cell_ids = results.cell_ids(condition=condition, combination=network)
    return mean_per_seed(by_cell_and_seed(runs, half_lives), cell_ids)


def half_life(epochs: np.ndarray, losses: np.ndarray) -> float:
    """Finds the epoch at which the loss is first halfway from its first value to its last.

    It is interpolated between recorded epochs, and infinite if the loss does not fall.
    """
    if not losses[-1] < losses[0]:
        return np.inf
    halfway = (losses[0] + losses[-1]) / 2
    first_below = int(np.argmax(losses <= halfway))
    neighbours = [first_below, first_below - 1]  # in order of rising loss, as `interp` needs
    return float(np.interp(halfway, losses[neighbours], epochs[neighbours]))


def _noise_makes_robust(results: Results) -> Iterator[Check]:
    trained_noisy = _accuracy(results, "noisy", list(TABLE_2))
    trained_clean = _accuracy(results, "noisy_test", list(TABLE_2))
    paper = statistics.mean(sum(rates[2:]) - sum(rates[:2]) for rates in TABLE_2.values()) / 2
    description = (
        "Accuracy on noisy signals, trained with noise minus trained without, over the networks of Table 2"
    )
    yield Check({description: _accuracy_gap(trained_noisy, trained_clean)}, POINTS, low=0, paper=paper)


def _mixes_are_not_averages(results: Results) -> Iterator[Check]:
    unmixed = pd.concat([_accuracy(results, "clean", name) for name in THREE_UNITS], axis=1, join="inner")
    surpluses = {}
    for mix in _MIXES:
        description = f"Accuracy of a mix minus that of A, B and C averaged by its units, furthest for {mix}"
        average_of_parts = unmixed @ np.array(UNITS[mix]) / 3
        surpluses[description] = _accuracy_gap(_accuracy(results, "clean", mix), average_of_parts)
    yield Check(surpluses, POINTS, low=-_TOLERANCE, high=_TOLERANCE, is_negated=True)

    paper = TABLE_3["C"][-1] - TABLE_3["D"][-1]
    yield Check({"Accuracy of C minus D": _advantage(results, "clean", "C", "D")}, POINTS, low=0, paper=paper)

    rivals = [network for network in TABLE_3 if network not in "CDM"]  # M ties D in the paper's own table
    advantages = {}
    for rival in rivals:
        description = f"Accuracy of D minus each other combination but C and M, lowest against {rival}"
        advantages[description] = _advantage(results, "clean", "D", rival)
    yield Check(advantages, POINTS, low=0)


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
        _mixes_are_not_averages,
    ),
)
