"""Every setting: its type, range, default, help text and where it applies.

Validation, ids, the Parquet schema, the planner, `sweep init` and the reference page all read this table.
"""

import json
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from sweep.settings import architecture, limits, ranges, reading, values
from sweep.settings.registry import (
    ACTIVATIONS,
    CLASSIFICATION,
    EXTRA_METRICS,
    INITS,
    LOSSES,
    MLP,
    OPTIMIZERS,
    OPTION_PREFIX,
    PLUGIN_TASK_DEFAULTS,
    REGRESSION,
    SCALES,
    SCHEDULES,
    TABLE,
    TASKS,
    NoDefault,
    builtin_or_plugin,
    optimizer_entry,
)
from sweep.settings.values import Parser, Settings, Value, boolean, choice, integer, real

DEFAULT_EPOCHS = 100
DEFAULT_RECORD = 50
DEFAULT_HIDDEN = "32"
CLASS_WEIGHTS = ("none", "balanced")

Default = Value | NoDefault | None  # None where the setting does not apply


@dataclass(frozen=True)
class Traced:
    """Says that a setting reaches the training step as data, in `run.hyperparams[name]`.

    A setting with an `idle` value is in `spec.features` only if some run of the program has another value.
    So the step can leave its code out.
    """

    idle: Value | None = None
    is_shareable: bool = False  # one scalar serves all runs, unless they differ in it
    choices: tuple[str, ...] = ()  # the step gets an index into these


@dataclass(frozen=True)
class Setting:
    """Declares one key of a grid.

    `default` and `fit` see the settings declared before this one, already resolved.
    Those of the network and its training also see the data's `problem`, `full_batch` and `has_validation`.
    """

    kind: type
    parse: Parser
    default: Default | Callable[[Settings], Default]
    help: str
    applies: str = ""  # in words, if not to every cell
    fit: Callable[[Any, Settings], Value] = lambda value, _: value  # checks a value against the others
    off: Value | None = None  # does nothing and stays out of ids; a new setting needs one, or ids change
    traced: Traced | None = None


def _quoted(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


_SHAREABLE = Traced(is_shareable=True)


def _of_task(
    name: str,
    kind: type,
    parse: Parser,
    help: str,
    unless: tuple[str, Callable[[Settings], bool]] | None = None,
) -> dict[str, Setting]:
    """Declares a setting whose default is the task's.

    `unless` says where it does not apply, in words and as a test of a cell.
    """
    exception, is_exception = unless or ("", lambda cell: False)

    def default(cell: Settings) -> Default:
        task_default = TASKS.get(cell["task"], PLUGIN_TASK_DEFAULTS).get(name)
        if name == "test_noise" and task_default is not None:
            return cell["noise"]
        return None if is_exception(cell) else task_default

    applies = _quoted(task for task, defaults in TASKS.items() if name in defaults)
    if name in PLUGIN_TASK_DEFAULTS:
        applies += " and a task of your own"
    if exception:
        applies += f", unless {exception}"
    return {name: Setting(kind, parse, default, help, applies=applies)}


def _of_optimizer(
    name: str, kind: type, parse: Parser, help: str, traced: Traced | None = _SHAREABLE
) -> dict[str, Setting]:
    """Declares a setting whose default is the optimizer's."""

    def default(cell: Settings) -> Value | None:
        has_no_effect = name == "nesterov" and cell.get("momentum") == 0
        return None if has_no_effect else optimizer_entry(cell["optimizer"]).defaults.get(name)

    owners = [optimizer for optimizer, entry in OPTIMIZERS.items() if name in entry.defaults]
    applies = "" if len(owners) == len(OPTIMIZERS) else _quoted(owners)
    if name == "nesterov":
        applies += ", unless `momentum` is 0"
    return {name: Setting(kind, parse, default, help, applies=applies, traced=traced)}


def _is_mlp(cell: Settings) -> bool:
    return cell.get("model", MLP) == MLP


def _of_mlp(default: Value) -> Callable[[Settings], Value | None]:
    """Makes a default that does not apply to a user's model."""
    return lambda cell: default if _is_mlp(cell) else None


def _with_hidden(default: Value) -> Callable[[Settings], Value | None]:
    """Makes a default that applies only to an MLP with hidden layers."""
    return lambda cell: default if _is_mlp(cell) and cell["hidden"] != "0" else None


def _default_loss(cell: Settings) -> str | None:
    if "objective" in cell:
        return None
    return "cross_entropy" if _has_classes(cell) else "mse"


def _metric_list(value: Any) -> str:
    """Parses one metric or a list of them into a JSON list."""
    names = map(builtin_or_plugin(EXTRA_METRICS), value if values.is_list(value) else [value])
    return json.dumps(list(dict.fromkeys(names)))


def _has_classes(cell: Settings) -> bool:
    return cell["problem"] == CLASSIFICATION


def _fit_loss(loss: str, cell: Settings) -> str:
    if loss == "cross_entropy" and not _has_classes(cell):
        raise ValueError("cross_entropy needs classes, and the target is numbers. Use mse, mae or huber.")
    return loss


def _fit_scale(scale: str, cell: Settings) -> str:
    if scale == "robust" and cell["task"] != TABLE:
        raise ValueError('"robust" is for tables. Use "standard", "minmax" or "none".')
    return scale


def _fit_keep(keep: str, cell: Settings) -> str:
    if keep == "best" and not cell["has_validation"]:
        raise ValueError(
            '"best" needs validation rows, which only a table with val_fraction or folds has. Use "last".'
        )
    return keep


_MLP = "the `mlp`"
_HIDDEN = "an `mlp` with hidden layers"
_FRACTION = real(0, below=1)
_DECAY = real(0, below=0.9999999)  # anything closer to 1 is 1 in float32

_ORDERED = ("`split` is `ordered`", lambda cell: cell.get("split") == "ordered")

DATA_SETTINGS: dict[str, Setting] = {
    "task": Setting(
        str,
        builtin_or_plugin(TASKS),
        TABLE,
        "The data: `table` (the default, given `data`), `multifrequency`, `polynomial` or `module:function`.",
    ),
    **_of_task(
        "data",
        str,
        values.file_name,
        "A text, Excel or Parquet file. In Python also a DataFrame or `(X, y)`.",
    ),
    **_of_task(
        "encoding",
        str,
        reading.encoding,
        "Of a text file. By default UTF-8, UTF-16 or Windows-1252 is found.",
    ),
    **_of_task(
        "separator",
        str,
        reading.separator,
        'Of a text file: one sign, `"tab"` or `"whitespace"`. By default, what its first rows agree on.',
    ),
    **_of_task("sheet", str, values.text, "The name of a workbook's sheet. By default the first."),
    **_of_task(
        "skip_rows",
        str,
        reading.skipped_rows,
        "Of a text file or a workbook: a count of rows above the table, or a list of rows counted from 0.",
    ),
    **_of_task("header", bool, boolean, 'Default true. If false, columns are named `"0"`, `"1"`, and so on.'),
    **_of_task("check_totals", bool, boolean, "Default true: a first or last row of totals is refused."),
    **_of_task("decimal", str, reading.decimal, '`"."` or `","`. By default, what the numbers show.'),
    **_of_task(
        "missing", str, reading.markers, 'More values that stand for a gap, such as `[-999, "unknown"]`.'
    ),
    **_of_task("target", str, values.column_list, "The column to predict, or a list of number columns."),
    **_of_task("drop", str, values.column_list, "Columns that are not inputs."),
    **_of_task(
        "categorical", str, values.column_list, "Columns that hold categories, whatever they look like."
    ),
    **_of_task(
        "numeric",
        str,
        values.column_list,
        "Columns that hold numbers, whatever they look like. Units are ignored, and a word is a gap.",
    ),
    **_of_task(
        "ignore_case",
        str,
        reading.all_or_columns,
        "Whether labels that differ only in letter case are one: true, false, or the columns where they are.",
    ),
    **_of_task(
        "problem",
        str,
        choice((CLASSIFICATION, REGRESSION)),
        "`classification` or `regression`. By default, what the target shows.",
    ),
    **_of_task("group", str, values.text, "A column, not an input, whose equal values stay in one split."),
    **_of_task(
        "group_repeats",
        bool,
        boolean,
        "Whether rows with the same inputs stay in one split. By default, if they are too many for chance.",
        unless=("`group` is given", lambda cell: "group" in cell),
    ),
    **_of_task(
        "split",
        str,
        choice(("random", "ordered")),
        "`random` (default), stratified for classes; or `ordered`: training rows first, test rows last.",
    ),
    **_of_task(
        "split_seed", int, integer(0, limits.MAX_SEED), "Draws the split. Default 0.", unless=_ORDERED
    ),
    **_of_task("test_data", str, values.file_name, "Another table, which holds the test rows."),
    **_of_task(
        "test_fraction",
        float,
        _FRACTION,
        "The share of test rows. Default 0.2.",
        unless=("`test_data` is given", lambda cell: "test_data" in cell),
    ),
    **_of_task(
        "folds",
        int,
        integer(2, limits.MAX_FOLDS),
        "Cross-validates over this many folds of the rows that are not test rows.",
        unless=_ORDERED,
    ),
    **_of_task(
        "val_fraction",
        float,
        _FRACTION,
        "The share of validation rows among those that are not test rows. Default 0.2.",
        unless=("`folds` is given", lambda cell: "folds" in cell),
    ),
    **_of_task(
        "label_noise",
        float,
        _FRACTION,
        "The share of training labels that are changed to another class. Default 0.",
        unless=("it is regression", lambda cell: cell.get("problem") == REGRESSION),
    ),
    **_of_task(
        "frequencies",
        str,
        values.frequency_lists,
        "A list of frequencies per class, in Hz. Default `[[1, 2, 3], [1.5, 2.5, 3.5]]`.",
    ),
    **_of_task("samples", int, integer(1, limits.MAX_SAMPLES), "Samples per signal: the inputs. Default 10."),
    **_of_task("sample_period", float, real(1e-30), "Seconds between samples. Default 0.1."),
    **_of_task("degree", int, integer(0, limits.MAX_DEGREE), "Degree of the polynomial. Default 3."),
    **_of_task("x_std", float, real(1e-6, below=1000), "Deviation of x. Default 1."),
    **_of_task(
        "n_train",
        int,
        integer(1, limits.MAX_ROWS),
        "Training rows. Default 400 signals, 8,000 points, or all that a table has.",
    ),
    **_of_task(
        "n_test", int, integer(0, limits.MAX_ROWS), "Test rows. Default 3,600 signals or 2,000 points."
    ),
    **_of_task(
        "noise",
        float,
        real(0),
        "Bound of the uniform noise on signals, or deviation of the normal noise on y. Default 0.",
    ),
    **_of_task("test_noise", float, real(0), "The noise on test signals. Default: as `noise`."),
    "scale": Setting(
        str,
        choice(SCALES),
        lambda cell: TASKS.get(cell["task"], PLUGIN_TASK_DEFAULTS)["scale"],
        "Scaling of inputs and numeric targets, fitted on training rows: `robust` (only for tables, and "
        "their default), `standard` (default for other tasks), `minmax`, `none` (default for "
        "`multifrequency`).",
        fit=_fit_scale,
    ),
}

TRAINING_SETTINGS: dict[str, Setting] = {
    "model": Setting(
        str, builtin_or_plugin([MLP]), MLP, "`mlp` (default), or `module:function` for your own.", off=MLP
    ),
    "hidden": Setting(
        str,
        architecture.hidden_layout,
        _of_mlp(DEFAULT_HIDDEN),
        'Hidden layers: `32` (default), `"8x8"` or `[8, 8]` for two, `0` for a linear model.',
        applies=_MLP,
    ),
    "depth": Setting(
        int,
        integer(0, limits.MAX_DEPTH),
        lambda cell: len(architecture.hidden_widths(cell["hidden"])) if _is_mlp(cell) else None,
        "Repeats the width this many times.",
        applies="a `hidden` of one width",
    ),
    "activation": Setting(
        str,
        architecture.activation_mix,
        _with_hidden("relu"),
        f"{_quoted(ACTIVATIONS)} or `module:function`. Default `relu`. "
        '`"2*sigmoid+sinpi"` mixes units within a layer, `"relu/tanh"` gives one per layer.',
        applies=_HIDDEN,
        fit=lambda activation, cell: architecture.fit_activation(activation, cell["hidden"]),
    ),
    "output_activation": Setting(
        str,
        builtin_or_plugin(ACTIVATIONS),
        _of_mlp("identity"),
        "Any activation. Default `identity`.",
        applies=_MLP,
    ),
    "bias": Setting(
        bool, boolean, _of_mlp(True), "Whether layers have biases. Default true.", applies=_MLP, off=True
    ),
    "objective": Setting(
        str,
        builtin_or_plugin(LOSSES),
        NoDefault.OPTIONAL,
        "In place of `loss`: a `module:function` that sees the model, or a built-in loss.",
        fit=_fit_loss,
    ),
    "loss": Setting(
        str,
        builtin_or_plugin(LOSSES),
        _default_loss,
        "`cross_entropy` (default for classes), `mse` (default for numbers), `mae`, `huber` or "
        "`module:function`.",
        applies="cells without an `objective`",
        fit=_fit_loss,
    ),
    "class_weight": Setting(
        str,
        choice(CLASS_WEIGHTS),
        lambda cell: "none" if _has_classes(cell) else None,
        "`none` (default), or `balanced`: each class weighs the same in the loss.",
        applies="classification",
        off="none",
        traced=Traced(idle="none", choices=CLASS_WEIGHTS),
    ),
    "init": Setting(
        str,
        choice(INITS),
        _of_mlp("glorot"),
        f"Initial weights: {_quoted(INITS)}. Default `glorot`.",
        applies=_MLP,
    ),
    "init_scale": Setting(
        float,
        real(0),
        _of_mlp(1.0),
        "Multiplies the initial weights. Default 1.",
        applies=_MLP,
        traced=Traced(),
    ),
    "bias_scale": Setting(
        float,
        real(0),
        lambda cell: _with_hidden(0.0)(cell) if cell.get("bias", True) else None,
        "If not 0 (default), hidden biases start uniform within this bound.",
        applies=f"{_HIDDEN} and biases",
        off=0.0,
        traced=Traced(),
    ),
    "optimizer": Setting(
        str,
        builtin_or_plugin(OPTIMIZERS),
        "adam",
        f"{_quoted(OPTIMIZERS)} or `module:function`. Default `adam`.",
    ),
    **_of_optimizer(
        "learning_rate",
        float,
        real(0),
        "Default 0.001; 0.01 for `sgd`, `adagrad` and `muon`; 1 for `adadelta`.",
        Traced(),
    ),
    **_of_optimizer(
        "momentum", float, _FRACTION, "Default 0: none; 0.95 for `muon`.", Traced(idle=0.0, is_shareable=True)
    ),
    **_of_optimizer("nesterov", bool, boolean, "Nesterov momentum. Default false.", traced=None),
    **_of_optimizer("b1", float, _DECAY, "Decay of the mean gradient. Default 0.9."),
    **_of_optimizer("b2", float, _DECAY, "Decay of the second average. Default 0.999; 0.99 for `lion`."),
    **_of_optimizer(
        "eps", float, real(1e-30), "Guards a division. Default 1e-8; 1e-7 for `adagrad`; 1e-6 for `adadelta`."
    ),
    **_of_optimizer("decay", float, _DECAY, "Decay of the mean squared gradient. Default 0.9."),
    **_of_optimizer("rho", float, _DECAY, "Decay of both averages. Default 0.9."),
    "weight_decay": Setting(
        float,
        real(0),
        lambda cell: optimizer_entry(cell["optimizer"]).defaults.get("weight_decay", 0.0),
        "An L2 term on weights, not biases. Default 0. "
        "Decoupled for `adamw` (default 1e-4), `lion` (default 1e-3) and `muon`.",
        off=0.0,
        traced=Traced(idle=0.0),
    ),
    "schedule": Setting(
        str,
        builtin_or_plugin(SCHEDULES),
        "constant",
        "`constant` (default); `cosine` or `linear`, down to 0; or `module:function`.",
        traced=Traced(idle="constant", choices=SCHEDULES),
    ),
    "warmup": Setting(
        float,
        _FRACTION,
        lambda cell: None if cell["schedule"] == "constant" else 0.0,
        "The fraction of training over which the rate rises from 0. Default 0.",
        applies="any schedule but `constant`",
        off=0.0,
        traced=Traced(),
    ),
    "dropout": Setting(
        float,
        _FRACTION,
        _with_hidden(0.0),
        "The chance that a hidden unit is dropped. Default 0.",
        applies=_HIDDEN,
        off=0.0,
        traced=Traced(idle=0.0),
    ),
    "clip_norm": Setting(
        float, real(0), 0.0, "The largest norm of a run's gradient. Default 0: off.", off=0.0, traced=Traced()
    ),
    "batch_size": Setting(
        int,
        integer(1, limits.MAX_ROWS, or_word="full"),
        32,
        'Rows per step. Default 32. `"full"` is stored as the number of training rows.',
        fit=lambda size, cell: cell["full_batch"] if size == "full" else size,
    ),
    "epochs": Setting(
        int, integer(0, limits.MAX_EPOCHS), DEFAULT_EPOCHS, "Default 100. 0 gives the initial network."
    ),
    "record": Setting(
        int,
        integer(1, limits.MAX_EPOCHS, or_word="all"),
        DEFAULT_RECORD,
        'How many epochs go into the curves. Default 50. `"all"` is stored as the number of epochs.',
        fit=lambda count, cell: cell["epochs"] if count == "all" else count,
    ),
    "keep": Setting(
        str,
        choice(("last", "best")),
        "last",
        "Which weights are kept: `last` (default), or `best`: those of the recorded epoch with the lowest "
        "validation loss.",
        fit=_fit_keep,
        off="last",
    ),
    "save_weights": Setting(bool, boolean, True, "Store the weights, for `sweep.model`. Default true."),
    "metrics": Setting(
        str,
        _metric_list,
        NoDefault.OPTIONAL,
        f"A list of more metrics for the runs and the curves: {_quoted(EXTRA_METRICS)} or `module:function`.",
    ),
    "rank_by": Setting(
        str,
        values.text,
        NoDefault.OPTIONAL,
        'The metric that every command ranks cells by, such as `"val_auc"`. Changing it retrains nothing.',
    ),
}

SETTINGS = DATA_SETTINGS | TRAINING_SETTINGS
SEEDS = Setting(tuple, ranges.seed_list, 1, 'Runs per cell: a count (default 1), a list or `"range(a, b)"`.')
GRID_KEYS = {**SETTINGS, "seeds": SEEDS}
# The settings whose one value is a list of texts.
LISTS = ("target", "drop", "categorical", "numeric", "missing", "metrics")
PATHS = ("data", "test_data")
NAMES = (*PATHS, *LISTS, "group", "sheet")  # the settings that take any text
# The settings that can name a plug-in, each with the kind of function that it takes.
ROLES = {
    "task": "task",
    "activation": "activation",
    "output_activation": "activation",
    "model": "model",
    "objective": "objective",
    "loss": "loss",
    "optimizer": "optimizer",
    "schedule": "schedule",
    "metrics": "metric",
}
# The MLP's settings. A user's model may have options of these names, and has no such settings otherwise.
MLP_SETTINGS = (
    *("hidden", "depth", "activation", "output_activation", "bias"),
    *("init", "init_scale", "bias_scale", "dropout"),
)


def settings_of(cell: Mapping[str, Any], options: Iterable[str] = ()) -> dict[str, Any]:
    """Returns the settings in a stored cell's row, and the options of plug-ins that are in these columns."""
    present = (column for column in (*SETTINGS, *options) if cell.get(column) is not None)
    return {column.removeprefix(OPTION_PREFIX): cell[column] for column in present}
