"""The names of the result columns."""

from collections.abc import Sequence

from sweep.settings.registry import CLASSIFICATION, OPTION_PREFIX

SPLITS = ("train", "val", "test")
MAX_OUTPUT_COLUMNS = 32  # classes or targets that are each scored by themselves
BLOCK_SCORES = "block_scores"
HELD_OUT = "val_heldout_"
CELL_COLUMNS = ("problem", "width", "n_params", "cell_id", "data_id", "rows_train", "rows_val", "rows_test")
RUN_COLUMNS = (
    *("seed", "fold", "run_id", "status", "diverged_epoch", "best_epoch", "epoch"),
    *("late_loss_ratio", BLOCK_SCORES),
)
STATISTICS = (
    *("n", "n_diverged", "mean", "std", "median", "iqm", "ci_low", "ci_high", "ci_over"),
    *(
        "rank",
        "tied_with_best",
        "baseline",
        "tuned",
        "baseline_tuned",
        "baseline_n_diverged",
        "baseline_mean",
    ),
    *("difference", "median_difference", "paired_margin", "wins", "losses", "p_value", "p_holm", "metric"),
)
OPTION_COLUMNS = {name: OPTION_PREFIX + name for name in STATISTICS}
_SETTINGS_LIKE_METRICS = ("test_noise", "test_data", "test_fraction", "val_fraction")


def is_metric(column: str) -> bool:
    return column.startswith(tuple(f"{split}_" for split in SPLITS)) and column not in _SETTINGS_LIKE_METRICS


def score_of(problem: str) -> str:
    """The measure that ranks cells."""
    return "accuracy" if problem == CLASSIFICATION else "rmse"


def curve_measures(problem: str) -> list[str]:
    return ["loss", score_of(problem)]


def class_measures(classes: Sequence[object]) -> list[str]:
    return [f"accuracy_{name}" for name in classes] if len(classes) <= MAX_OUTPUT_COLUMNS else []


def target_measures(targets: Sequence[object]) -> list[str]:
    """Names the measures of each of several targets."""
    are_named = 1 < len(targets) <= MAX_OUTPUT_COLUMNS
    return [f"{measure}_{name}" for measure in ("rmse", "mae", "r2") for name in targets] if are_named else []


def held_out_column(metric: str) -> str:
    """Names the version of a validation metric whose rows did not also pick the epoch."""
    return HELD_OUT + metric.removeprefix("val_")


def run_measures(problem: str, classes: Sequence[object], has_auc: bool) -> list[str]:
    """Each of these gives a column `<split>_<measure>` for every split that has rows."""
    others = ["balanced_accuracy", *class_measures(classes)] if problem == CLASSIFICATION else ["mae", "r2"]
    return [*curve_measures(problem), *others, *["auc"] * has_auc]
