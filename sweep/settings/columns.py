"""The names of the result columns.

A metric's column is named `<split>_<measure>`. A *measure* is the name of a declared metric, such as
`accuracy`, or that of its version for one class or target, such as `accuracy_cat`.
"""

import re
from collections.abc import Sequence

from sweep.settings.metrics import AUC, DEFAULT_SCORES, LOSS, metrics_of
from sweep.settings.model import WIDTH
from sweep.settings.registry import CLASSIFICATION, OPTION_PREFIX, REGRESSION

SPLITS = ("train", "val", "test")
MAX_OUTPUT_COLUMNS = 32  # classes or targets that are each scored by themselves
BLOCK_SCORES = "block_scores"
HELD_OUT = "val_heldout_"
DIVERGED_CAUSE = "diverged_cause"

# Beside labels, settings and metrics, the runs table has these columns about a cell, and these about a run.
CELL_COLUMNS = ("problem", WIDTH, "n_params", "cell_id", "data_id", "rows_train", "rows_val", "rows_test")
RUN_COLUMNS = (
    "seed",
    "fold",
    "run_id",
    "status",
    "diverged_epoch",
    DIVERGED_CAUSE,
    "best_epoch",
    "epoch",
    "late_loss_ratio",
    BLOCK_SCORES,
)

# The columns that summaries and comparisons add. A plug-in's option of such a name gets a prefix.
STATISTICS = (
    *("n", "n_diverged", "mean", "std", "median", "iqm", "ci_low", "ci_high", "ci_over"),
    *("rank", "tied_with_best"),
    *("baseline", "tuned", "baseline_tuned", "baseline_n_diverged", "baseline_mean"),
    *("difference", "median_difference", "paired_margin", "wins", "losses", "p_value", "p_holm", "metric"),
)
OPTION_COLUMNS = {name: OPTION_PREFIX + name for name in STATISTICS}

_SPLIT_PREFIXES = tuple(f"{split}_" for split in SPLITS)
_SETTINGS_LIKE_METRICS = ("test_noise", "test_data", "test_fraction", "val_fraction")


def is_metric(column: str) -> bool:
    """Tells whether a column is named as a metric on some split is."""
    return column.startswith(_SPLIT_PREFIXES) and column not in _SETTINGS_LIKE_METRICS


def held_out_column(metric: str) -> str:
    """Names the version of a validation metric whose rows did not also pick the epoch."""
    return HELD_OUT + metric.removeprefix("val_")


def run_measures(problem: str, classes: Sequence[object], has_auc: bool) -> list[str]:
    """Names a run's measures in the order of their columns, without those of single targets."""
    measures = [name for name, metric in metrics_of(problem).items() if metric.compute]
    if problem == CLASSIFICATION:
        measures += class_measures(classes)
    if has_auc:
        measures.append(AUC)
    return measures


def curve_measures(problem: str) -> list[str]:
    """Names the measures that are stored for every recorded epoch."""
    return [LOSS, DEFAULT_SCORES[problem]]


def class_measures(classes: Sequence[object]) -> list[str]:
    """Names the measures of each class, metric by metric. Too many classes get none."""
    if len(classes) > MAX_OUTPUT_COLUMNS:
        return []
    return [f"{metric}_{name}" for metric in _per_output_metrics(CLASSIFICATION) for name in classes]


def target_measures(targets: Sequence[object]) -> list[str]:
    """Names the measures of each target, metric by metric. A single target gets none, nor do too many."""
    if not 1 < len(targets) <= MAX_OUTPUT_COLUMNS:
        return []
    return [f"{metric}_{name}" for metric in _per_output_metrics(REGRESSION) for name in targets]


def _per_output_metrics(problem: str) -> list[str]:
    return [name for name, metric in metrics_of(problem).items() if metric.per_output]


# A metric of one target as parts name it, such as `val_rmse_0`.
TARGET_COLUMN = re.compile(
    rf"(?P<metric>(?:{'|'.join(SPLITS)})_(?:{'|'.join(_per_output_metrics(REGRESSION))}))_(?P<index>\d+)"
)
