"""Every combination of a grid's axes, resolved, with equal cells merged."""

import functools
import itertools
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from sweep.data.tasks.source import Data
from sweep.errors import InputError, suggest
from sweep.grid.resources import Resources
from sweep.grid.size import check_size
from sweep.grid.tree import Axis, Block
from sweep.plugins.packing import Bound
from sweep.settings.columns import OPTION_COLUMNS, run_measures
from sweep.settings.declared import TRAINING_SETTINGS
from sweep.settings.identity import cell_id
from sweep.settings.limits import MAX_PARAMS, MAX_RECORDS, MAX_STEPS
from sweep.settings.model import SHAPE_SETTING, ModelSpec
from sweep.settings.registry import OPTION_PREFIX
from sweep.settings.resolve import count_records, resolve, with_depth
from sweep.settings.values import Settings, shown

_MANY = 10_000  # cells: more take seconds to make

Picks = tuple[tuple[Axis, Any], ...]  # the case taken on each axis


@dataclass(slots=True)
class Cell:
    id: str
    data: Data
    settings: Settings  # as results show them
    training: Settings  # those of the network and its training as ids hash them: plug-ins by their tokens
    plugins: tuple[Bound, ...]
    labels: dict[str, str]
    seeds: tuple[int, ...]

    @property
    def model(self) -> ModelSpec:
        """The cell's model. Folds can differ in their inputs, and the largest counts."""
        shape = max(self.data.shapes)
        return ModelSpec.of(self.settings, shape.n_inputs, shape.n_outputs)

    @property
    def n_runs(self) -> int:
        return len(self.seeds) * len(self.data.shapes)


@dataclass(frozen=True)
class Grid:
    name: str
    axes: list[str]  # settings and labels, in the order written, and then the sampled settings
    cells: list[Cell]
    nested: dict[str, list[str]]  # for each column that a nested axis decides, the axes that it is within
    labels: list[str]
    sampled: list[str]
    options: dict[str, str]  # the settings that its plug-ins add, each with its plug-in's role
    probes: dict[str, list[Any]]  # some values of each plugged activation
    functions: dict[str, str]  # a hash of the code of each plug-in
    folders: list[Path]  # where its plug-ins were looked for first
    n_merged: int  # combinations that differ from an earlier one only in the name of a file or function
    recipe: dict[str, Any] = field(default_factory=dict)  # what the user gave: enough to run it again

    @property
    def n_runs(self) -> int:
        return sum(cell.n_runs for cell in self.cells)

    @property
    def data(self) -> list[Data]:
        return [*dict.fromkeys(cell.data for cell in self.cells)]


def expand(
    name: str, root: Block, resources: Resources, overridden: Collection[str] = ()
) -> tuple[Grid, dict[str, str]]:
    """The grid, and a complaint for each key that changes nothing in it."""
    check_size(root)
    if not root.count():
        raise InputError("axes: the overrides leave no cell. Pick cases that occur together.")
    if root.count() > _MANY:  # axes tend to rise, so a cell that is too large tends to come last
        combination, picks = next(_combinations(root.last()))
        _cell(combination | {"seeds": ()}, picks, resources, overridden)
    cells: dict[str, Cell] = {}
    ids_by_case: defaultdict[tuple[Axis, Any], set[str]] = defaultdict(set)
    uses: set[tuple[str, bool]] = set()
    n_merged, as_tuple = 0, functools.cache(tuple)  # cells share one copy of their seeds
    points = root.sample.points(len(root.sample)) if root.sample else [{}]
    for combination, picks in _combinations(root):
        combination["seeds"] = as_tuple(combination.get("seeds", (0,)))
        for point in points:
            cell, applied = _cell(combination | point, picks, resources, overridden)
            uses.update(applied.items())
            if (same := cells.setdefault(cell.id, cell)) is not cell:
                same.labels = dict(same.labels.items() & cell.labels.items())
                if same.seeds != cell.seeds:
                    same.seeds = tuple(sorted({*same.seeds, *cell.seeds}))
                n_merged += same.settings != cell.settings
            for axis, case in picks:
                if axis.named:
                    ids_by_case[axis, case].add(cell.id)
    keys, fix = resources.keys, ", or sample more points" * bool(root.sample)
    complaints = {
        key: f"{key}: it applies to no cell, only to {keys[key].applies.replace('`', '')}. Remove it{fix}."
        for key, _ in sorted(uses)
        if (key, True) not in uses
    }
    sampled = _columns(root.sample.quantiles) if root.sample else []
    grid = Grid(
        name,
        [*dict.fromkeys([*_columns(axis.name for axis in root.all_axes()), *sampled])],
        [*cells.values()],
        _by_column({column: _columns(above) for column, above in root.nesting().items()}),
        [*dict.fromkeys(axis.name for axis in root.all_axes() if axis.is_label)],
        sampled,
        _by_column(resources.plugins.roles),
        resources.plugins.probes,
        resources.plugins.code_digests(),
        resources.folders,
        n_merged,
    )
    _check_options(grid, resources.plugins.roles)
    return grid, complaints | _twin_cases(ids_by_case)


def _cell(
    given: dict[str, Any], picks: Picks, resources: Resources, overridden: Collection[str]
) -> tuple[Cell, dict[str, bool]]:
    """With whether each given setting applied."""
    seeds, plugins = given.pop("seeds"), resources.plugins
    try:
        data, (layered, has_depth) = resources.data(given), with_depth(given)
        training = resolve(TRAINING_SETTINGS, layered, data.facts, plugins.defaults)
        settings = {**data.settings, **training}
        for key in overridden:
            if key in settings and key not in given:
                raise ValueError(
                    f"override {key}: it is an axis of some cases only. Pick those, or edit the grid."
                )
        if "rank_by" in training:
            _check_metric(training["rank_by"], data)
            training = {name: value for name, value in training.items() if name != "rank_by"}  # not in ids
        model = ModelSpec.of(training, data.shapes[0].n_inputs, data.shapes[0].n_outputs)
        _check_run(training, model, max(shape.n_train for shape in data.shapes))
        training, bound = plugins.bind_training(training, model.widths)
    except InputError:  # it names its own table or function
        raise
    except ValueError as error:
        name = ", ".join(f"{axis.name}={case}" for axis, case in picks)
        raise InputError(f"{error} (In the cell {name}.)" if picks else str(error)) from None
    applied = {key: key in settings for key in layered} | ({} if has_depth is None else {"depth": has_depth})
    labels = {axis.name: case for axis, case in picks if axis.is_label}
    settings = _by_column(settings) if plugins.roles else settings
    cell = Cell(cell_id({**data.content, **training}), data, settings, training, bound, labels, seeds)
    return cell, applied


def _check_run(training: Settings, model: ModelSpec, n_train: int) -> None:
    steps = training["epochs"] * -(-n_train // training["batch_size"])
    records = count_records(training["record"], training["epochs"])
    for key, count, what, limit, fix in [
        (SHAPE_SETTING, model.n_params, "parameters", MAX_PARAMS, "Use fewer or narrower layers."),
        ("epochs", steps, "steps", MAX_STEPS, "Lower epochs, or raise batch_size."),
        ("record", records, "recorded epochs", MAX_RECORDS, "Lower record."),
    ]:
        if count > limit:
            raise ValueError(f"{key}: a run would have {count:,} {what}, and the limit is {limit:,}. {fix}")


def _check_metric(metric: str, data: Data) -> None:
    shape = data.shapes[0]
    measures = run_measures(shape.problem, data.classes, shape.has_auc)
    metrics = [f"{split}_{measure}" for split, _ in shape.splits for measure in measures]
    if metric not in metrics:
        raise ValueError(f"rank_by: these runs have no metric {shown(metric)}. {suggest(metric, metrics)}")


def _columns(names: Iterable[str]) -> list[str]:
    return [OPTION_COLUMNS.get(name, name) for name in names]


def _by_column(by_name: Mapping[str, Any]) -> dict[str, Any]:
    return dict(zip(_columns(by_name), by_name.values(), strict=True))


def _check_options(grid: Grid, names: Collection[str]) -> None:
    for name, column in zip(names, _columns(names), strict=True):
        if name.startswith(OPTION_PREFIX):
            raise InputError(
                f"{name}: results have another use for such names. Rename the function's argument."
            )
        if len({type(cell.settings[column]) for cell in grid.cells if column in cell.settings}) > 1:
            raise InputError(f"{name}: its values must be all numbers, all text, or all true or false.")


def _combinations(block: Block) -> Iterator[tuple[dict[str, Any], Picks]]:
    choices = [
        [
            (settings, ((axis, name), *picks))
            for name, case in axis.cases.items()
            for settings, picks in _combinations(case)
        ]
        for axis in block.axes.values()
    ]
    for combination in itertools.product(*choices):
        merged = dict(block.settings)
        for settings, _ in combination:
            merged.update(settings)
        yield merged, tuple(pick for _, picks in combination for pick in picks)


def _twin_cases(ids_by_case: dict[tuple[Axis, Any], set[str]]) -> dict[str, str]:
    first_case: dict[tuple[Axis, frozenset[str]], Any] = {}
    return {
        axis.name: f'axes.{axis.name}: "{twin}" and "{case}" say the same thing. Change or remove one.'
        for (axis, case), ids in ids_by_case.items()
        if (twin := first_case.setdefault((axis, frozenset(ids)), case)) != case
    }
