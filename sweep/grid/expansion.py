"""Expands a parsed grid into cells: every combination of its axes, resolved, with equal cells merged."""

import functools
import itertools
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

from sweep._util.integers import ceil_div
from sweep.data.tasks.source import Data
from sweep.errors import InputError, suggest
from sweep.grid.binding import bind_cell
from sweep.grid.cells import Cell, Grid
from sweep.grid.resources import Resources
from sweep.grid.size import check_size
from sweep.grid.tree import Axis, Block
from sweep.settings.columns import OPTION_COLUMNS, run_measures
from sweep.settings.declared import Setting
from sweep.settings.identity import cell_id
from sweep.settings.limits import MAX_PARAMS, MAX_RECORDS, MAX_STEPS
from sweep.settings.model import SHAPE_SETTING, CellModel
from sweep.settings.registry import OPTION_PREFIX
from sweep.settings.resolve import apply_depth, count_records, resolve
from sweep.settings.values import Settings, format_value

_LARGE_GRID = 10_000  # cells: more take seconds to make

Pick = tuple[Axis, Any]  # an axis, and the case that a combination takes on it
Picks = tuple[Pick, ...]
Usage = set[tuple[str, bool]]  # (key, True) if a key applied to some cell; (key, False) if not to some cell


def expand(
    name: str, root: Block, resources: Resources, overridden: Collection[str] = ()
) -> tuple[Grid, dict[str, str]]:
    """Makes a grid's cells.

    Returns the grid, and an error message for each key that changes nothing in it. The caller decides which
    of those are errors, since an override can leave a key of the file unused.
    """
    _check_before_expanding(root, resources, overridden)
    cells: dict[str, Cell] = {}
    ids_by_case: defaultdict[Pick, set[str]] = defaultdict(set)
    usage: Usage = set()
    n_merged = 0
    shared_tuple = functools.cache(tuple)  # cells share one copy of their seeds
    points = root.sample.points(len(root.sample)) if root.sample else [{}]
    for combination, picks in _combinations(root):
        combination["seeds"] = shared_tuple(combination.get("seeds", (0,)))
        for point in points:
            cell, applied = _make_cell(combination | point, picks, resources, overridden)
            usage.update(applied.items())
            first = cells.setdefault(cell.id, cell)
            if first is not cell:
                _merge_into(first, cell)
                if first.settings != cell.settings:
                    n_merged += 1
            for axis, case in picks:
                if axis.named:
                    ids_by_case[axis, case].add(cell.id)
    grid = _make_grid(name, root, resources, list(cells.values()), n_merged)
    _check_options(grid, resources.plugins.roles)
    unused = _unused_key_errors(usage, resources.keys, is_sampled=bool(root.sample))
    return grid, unused | _equal_case_errors(ids_by_case)


def _check_before_expanding(root: Block, resources: Resources, overridden: Collection[str]) -> None:
    """Raises the errors that can be found without making every cell."""
    check_size(root)
    n_combinations = root.count()
    if not n_combinations:
        raise InputError("axes: the overrides leave no cell. Pick cases that occur together.")
    if n_combinations > _LARGE_GRID:
        # Axes tend to rise, so a cell that is too large tends to come last.
        combination, picks = next(_combinations(root.last_combination()))
        _make_cell(combination | {"seeds": ()}, picks, resources, overridden)


def _combinations(block: Block) -> Iterator[tuple[dict[str, Any], Picks]]:
    """Yields the settings and the picks of every combination of a block's axes."""
    for combination in itertools.product(*map(_axis_combinations, block.axes.values())):
        merged = dict(block.settings)
        all_picks: Picks = ()
        for settings, picks in combination:
            merged.update(settings)
            all_picks += picks
        yield merged, all_picks


def _axis_combinations(axis: Axis) -> Iterator[tuple[dict[str, Any], Picks]]:
    """Yields the combinations within each case of an axis, one case after another."""
    for name, case in axis.cases.items():
        for settings, inner_picks in _combinations(case):
            yield settings, ((axis, name), *inner_picks)


def _make_cell(
    given: dict[str, Any], picks: Picks, resources: Resources, overridden: Collection[str]
) -> tuple[Cell, dict[str, bool]]:
    """Resolves and validates one combination. Returns its cell, and whether each given setting applied."""
    seeds = given.pop("seeds")
    plugins = resources.plugins
    try:
        data = resources.open_data(given)
        layered, depth_applied = (given, None) if resources.has_own_model(given) else apply_depth(given)
        training = resolve(resources.training_settings, layered, data.facts, plugins.defaults)
        settings = {**data.settings, **training}
        for key in overridden:
            if key in settings and key not in given and key not in resources.shadowed:
                raise ValueError(
                    f"override {key}: it is an axis of some cases only. Pick those, or edit the grid."
                )
        if "rank_by" in training:
            _check_metric(training["rank_by"], data)
        binding = bind_cell(training, data, plugins)
        _check_run_size(training, binding.models[0], max(shape.n_train for shape in data.shapes))
    except InputError:  # it names its own table or function
        raise
    except ValueError as error:
        name = ", ".join(f"{axis.name}={case}" for axis, case in picks)
        raise InputError(f"{error} (In the cell {name}.)" if picks else str(error)) from None

    applied = {key: key in settings for key in layered}
    if depth_applied is not None:
        applied["depth"] = depth_applied
    if "metrics" not in plugins.roles:
        settings.pop("metrics", None)
    if plugins.roles:
        settings = _keyed_by_column(settings)
    cell = Cell(
        cell_id({**data.content, **binding.training}, plugins.roles),
        data,
        settings,
        binding.training,
        binding.plugins,
        labels={axis.name: case for axis, case in picks if axis.is_label},
        seeds=seeds,
        models=binding.models,
        metrics=binding.metrics,
    )
    return cell, applied


def _merge_into(first: Cell, duplicate: Cell) -> None:
    """Gives a cell the seeds and metrics of another with its id, and keeps only the labels that both have."""
    first.labels = dict(first.labels.items() & duplicate.labels.items())
    first.metrics = tuple(dict.fromkeys(first.metrics + duplicate.metrics))
    if first.seeds != duplicate.seeds:
        first.seeds = tuple(sorted({*first.seeds, *duplicate.seeds}))


def _make_grid(name: str, root: Block, resources: Resources, cells: list[Cell], n_merged: int) -> Grid:
    axes = _column_names(axis.name for axis in root.all_axes())
    sampled = _column_names(root.sample.quantiles) if root.sample else []
    labels = [axis.name for axis in root.all_axes() if axis.is_label]
    nested = {key: _column_names(enclosing) for key, enclosing in root.enclosing_axes().items()}
    return Grid(
        name=name,
        axes=list(dict.fromkeys(axes + sampled)),
        cells=cells,
        nested=_keyed_by_column(nested),
        labels=list(dict.fromkeys(labels)),
        sampled=sampled,
        options=_keyed_by_column(resources.plugins.roles),
        probes=resources.plugins.probes,
        functions=resources.plugins.code_digests(),
        sources=resources.plugins.sources(),
        folders=resources.folders,
        n_merged=n_merged,
    )


def _column_names(names: Iterable[str]) -> list[str]:
    """Names the result columns of settings. A plug-in's option gets a prefix if its name is taken."""
    return [OPTION_COLUMNS.get(name, name) for name in names]


def _keyed_by_column(by_name: Mapping[str, Any]) -> dict[str, Any]:
    return dict(zip(_column_names(by_name), by_name.values(), strict=True))


def _check_run_size(training: Settings, model: CellModel, n_train: int) -> None:
    steps_per_epoch = ceil_div(n_train, training["batch_size"])  # rounded up
    steps = training["epochs"] * steps_per_epoch
    records = count_records(training["record"], training["epochs"])
    shape_key = SHAPE_SETTING if SHAPE_SETTING in training else "model"
    for key, count, what, limit, fix in [
        (shape_key, model.n_params, "parameters", MAX_PARAMS, "Use fewer or narrower layers."),
        ("epochs", steps, "steps", MAX_STEPS, "Lower epochs, or raise batch_size."),
        ("record", records, "recorded epochs", MAX_RECORDS, "Lower record."),
    ]:
        if count > limit:
            raise ValueError(f"{key}: a run would have {count:,} {what}, and the limit is {limit:,}. {fix}")


def _check_metric(metric: str, data: Data) -> None:
    """Checks that runs on this data will have the metric that `rank_by` names."""
    shape = data.shapes[0]
    measures = run_measures(shape.problem, data.classes, shape.has_auc)
    metrics = [f"{split}_{measure}" for split, _ in shape.splits for measure in measures]
    if metric not in metrics:
        raise ValueError(
            f"rank_by: these runs have no metric {format_value(metric)}. {suggest(metric, metrics)}"
        )


def _check_options(grid: Grid, names: Collection[str]) -> None:
    """Checks that each option of a plug-in can be stored as a column of its own, with one type."""
    for name, column in zip(names, _column_names(names), strict=True):
        if name.startswith(OPTION_PREFIX):
            raise InputError(
                f"{name}: results have another use for such names. Rename the function's argument."
            )
        types = {type(cell.settings[column]) for cell in grid.cells if column in cell.settings}
        if len(types) > 1:
            raise InputError(f"{name}: its values must be all numbers, all text, or all true or false.")


def _unused_key_errors(usage: Usage, keys: Mapping[str, Setting], *, is_sampled: bool) -> dict[str, str]:
    """Returns a message for each given setting that applies to no cell."""
    fix = "Remove it, or sample more points." if is_sampled else "Remove it."
    errors = {}
    for key, _ in sorted(usage):
        if (key, True) not in usage:
            scope = keys[key].applies.replace("`", "")
            errors[key] = f"{key}: it applies to no cell, only to {scope}. {fix}"
    return errors


def _equal_case_errors(ids_by_case: Mapping[Pick, set[str]]) -> dict[str, str]:
    """Returns a message for each axis on which two named cases give the same cells."""
    first_cases: dict[tuple[Axis, frozenset[str]], Any] = {}
    errors = {}
    for (axis, case), ids in ids_by_case.items():
        first = first_cases.setdefault((axis, frozenset(ids)), case)
        if first != case:
            errors[axis.name] = (
                f'axes.{axis.name}: "{first}" and "{case}" say the same thing. Change or remove one.'
            )
    return errors
