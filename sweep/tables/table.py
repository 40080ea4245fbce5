"""A table that can be learned from: its inputs, its targets and its groups."""

import functools
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from sweep.errors import InputError
from sweep.identity import digest
from sweep.settings.declared import COLUMN_LISTS
from sweep.settings.registry import CLASSIFICATION, MAX_GUESSED_CLASSES, REGRESSION
from sweep.settings.values import Settings, columns_in, shown
from sweep.tables import cells, kinds, layout
from sweep.tables.cells import Column, Labels, Numbers, UnfitColumn
from sweep.tables.kinds import DoubtfulInputs, FewMixedValues
from sweep.tables.sheet import Sheet, is_unnamed, may_be_index
from sweep.tables.totals import require_no_totals

# Each category takes a float32 in every row. Columns of over 100 may take 4 GB between them.
MANY_CATEGORIES, MAX_ONE_HOT_CELLS = 100, 10**9

_ID_NAME = re.compile(r"(?i:(.*[\W_])?id|index|row|#)|.*[a-z](Id|ID)")


class Roles(NamedTuple):
    """What a grid says of a table's columns."""

    target: tuple[str, ...]
    drop: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
    group: str | None = None
    problem: str | None = None

    @classmethod
    def of(cls, settings: Settings) -> Roles:
        target, drop, categorical = (columns_in(settings.get(name)) for name in COLUMN_LISTS)
        return cls(target, drop, categorical, settings.get("group"), settings.get("problem"))


class UnclearProblem(InputError):
    """A target of a few whole numbers, which could be classes or amounts."""

    def __init__(self, sheet: Sheet, name: str, values: np.ndarray) -> None:
        super().__init__(
            f"{sheet.name}: the target {shown(name)} has {len(values)} whole numbers, from "
            f"{values[0]:.0f} to {values[-1]:.0f}, which could be classes or amounts. "
            f'Add problem = "{CLASSIFICATION}" or problem = "{REGRESSION}".'
        )
        self.values = values


@dataclass(frozen=True, eq=False)
class Table:
    name: str
    columns: list[str]  # all of the sheet's, or of X
    has_names: bool
    decimal: str
    inputs: dict[str, Column]
    targets: dict[str, Column]
    classes: list[Any]  # the target's labels, in the order of its keys; none in regression
    groups: Labels | None
    n_left_out: int  # rows without a target

    @property
    def problem(self) -> str:
        return CLASSIFICATION if self.classes else REGRESSION

    @property
    def labels(self) -> Labels | None:
        first = next(iter(self.targets.values()))
        return first if isinstance(first, Labels) else None

    @property
    def used(self) -> dict[str, Column]:
        """The inputs that are neither constant nor empty."""
        return {name: column for name, column in self.inputs.items() if not column.is_constant}

    def __len__(self) -> int:
        return len(next(iter(self.targets.values())).is_missing)

    @functools.cached_property
    def scored_digest(self) -> str:
        """Of what decides the splits and their targets."""
        return digest([each.digest for each in self.targets.values()], self.groups and self.groups.digest)

    @functools.cached_property
    def digest(self) -> str:
        """Of the content as read. Names and the columns that do not count stay out."""
        return digest(self.scored_digest, [each.digest for each in self.used.values()])


def read_table(sheet: Sheet, roles: Roles) -> Table:
    layout.require_columns(sheet)
    if not (roles := roles._replace(target=sheet.targets or roles.target)).target:
        raise sheet.error(f"say which column to predict, such as target = {shown(sheet.names[-1])}.")
    layout.require_header(sheet, roles.target)
    targets, drop, categorical = (
        [*dict.fromkeys(sheet.find(name, key) for name in getattr(roles, key))] for key in COLUMN_LISTS
    )
    group = roles.group and sheet.find(roles.group, "group")
    if name := next((name for name in targets if name in (*drop, group)), None):
        raise sheet.error(f"{shown(name)} is the target, so it cannot be dropped or be the group.")
    problem = roles.problem or (CLASSIFICATION if {*targets} & {*categorical} else None)
    whole, sheet = sheet, _rows_with_targets(sheet, targets)
    found = _targets(sheet, targets, problem)
    others = {*targets, *drop, group, *sheet.index}
    inputs = _inputs(sheet, [name for name in sheet.names if name not in others], categorical, drop)
    if all(column.is_constant for column in inputs.values()):
        raise sheet.error("no column is left to learn from: each is the target, dropped, constant or empty.")
    require_no_totals(sheet, inputs | found)
    groups = cells.labels(sheet, group) if group else None
    if group and groups and groups.is_missing.any():
        raise sheet.cell_error(group, groups.is_missing.argmax(), "is no group. Give every row its group.")
    first = found[targets[0]]
    classes = cells.typed(sheet, targets[0], first) if isinstance(first, Labels) else []
    columns, n_left_out = [name for name in sheet.names if name not in sheet.targets], len(whole) - len(sheet)
    return Table(
        sheet.name, columns, sheet.has_names, sheet.decimal, inputs, found, classes, groups, n_left_out
    )


def read_test_table(sheet: Sheet, table: Table, group: str | None) -> Table:
    """More rows for a table. They have no say in what its columns and classes are."""
    sheet = sheet.like(table.decimal)
    whole, sheet = sheet, _rows_with_targets(sheet, [sheet.find(name, "target") for name in table.targets])

    def alike(columns: dict[str, Column], purpose: str) -> dict[str, Column]:
        return {
            name: (cells.labels if isinstance(column, Labels) else cells.numbers)(
                sheet, sheet.find(name, purpose)
            )
            for name, column in columns.items()
        }

    inputs, targets = alike(table.used, f"an input of {table.name}"), alike(table.targets, "target")
    require_no_totals(sheet, inputs | targets)
    test = replace(table, inputs=inputs, targets=targets, groups=None, n_left_out=len(whole) - len(sheet))
    if test.labels and table.labels and (is_new := test.labels.codes_in(table.labels.keys) < 0).any():
        fix = f"is a class that {table.name} lacks, so no network could learn it. Correct or remove the row."
        raise sheet.cell_error(sheet.find(next(iter(targets)), "target"), is_new.argmax(), fix)
    if group and table.groups and sheet.has(group):
        name = sheet.find(group, "group")
        groups = cells.labels(sheet, name)
        test = replace(test, groups=groups)
        if (is_shared := groups.codes_in(table.groups.keys) >= 0).any():
            fix = f"is a group in {table.name} too, but a group must stay in one split. Remove it from one."
            raise sheet.cell_error(name, is_shared.argmax(), fix)
    return replace(test, name=sheet.name)


def _rows_with_targets(sheet: Sheet, targets: list[str]) -> Sheet:
    [(name, count)] = Counter(sheet.names).most_common(1)
    if count > 1:
        raise sheet.error(f"{count} columns are named {shown(name)}. Give each its own name.")
    if not len(sheet):
        raise sheet.error("it has no rows.")
    layout.require_one_header(sheet)
    sheet = sheet.without(np.any([cells.is_absent(sheet, name) for name in targets], axis=0))
    if not len(sheet):
        raise sheet.error(f"no row has a value for {' and '.join(map(shown, targets))}.")
    return sheet


def _targets(sheet: Sheet, names: list[str], problem: str | None) -> dict[str, Column]:
    if len(names) > 1 and problem == CLASSIFICATION:
        raise sheet.error("classification takes one target. For several, make `target` an axis.")
    if len(names) > 1 or problem == REGRESSION:
        return {name: cells.numbers(sheet, name) for name in names}
    [name] = names
    if problem is None:
        column = kinds.target_column(sheet, name)
        if isinstance(column, Numbers) and len(values := np.unique(column.values)) > 2:
            if len(values) <= MAX_GUESSED_CLASSES and not (values % 1).any():
                raise UnclearProblem(sheet, name, values)
            return {name: column}
    return {name: _classes(sheet, name)}


def _classes(sheet: Sheet, name: str) -> Labels:
    column, target = cells.labels(sheet, name), f"the target {shown(name)}"
    if column.is_constant:
        raise sheet.error(
            f"{target} has only one class, {shown(column.spellings[0])}: nothing can be learned."
        )
    if _n_one_hot_cells(column) > MAX_ONE_HOT_CELLS or len(column.keys) > max(20, len(sheet) / 2):
        raise sheet.error(
            f"{target} has {len(column.keys):,} classes in {len(sheet):,} rows, which is too many. "
            f'Merge the rare ones, or if they are amounts, set problem = "{REGRESSION}".'
        )
    return column


def _inputs(sheet: Sheet, names: list[str], categorical: list[str], drop: list[str]) -> dict[str, Column]:
    inputs, unfit, mixed = dict[str, Column](), list[UnfitColumn](), list[FewMixedValues]()
    for name in names:
        try:
            if column := cells.labels(sheet, name) if name in categorical else _input(sheet, name):
                inputs[name] = column
        except UnfitColumn as fault:
            unfit.append(fault)
        except FewMixedValues as fault:
            mixed.append(fault)
    if (unfit := [*unfit, *_too_wide(sheet, inputs)]) or mixed:
        raise DoubtfulInputs(unfit, mixed, drop)
    return inputs


def _input(sheet: Sheet, name: str) -> Column | None:
    """None for a saved pandas index."""
    column = kinds.input_column(sheet, name)
    if may_be_index(name) and _numbers_rows(column):
        return None
    if is_unnamed(name) and not column.is_constant:
        raise UnfitColumn(sheet, name, "has no name of its own, as an index does")
    if _ID_NAME.fullmatch(name) and _numbers_rows(column):
        raise UnfitColumn(sheet, name, "numbers the rows, and could give the target away if they are sorted")
    return column


def _too_wide(sheet: Sheet, inputs: dict[str, Column]) -> Iterator[UnfitColumn]:
    """The columns with the most categories, without which the others are within the limit."""
    sizes = {name: _n_one_hot_cells(column) for name, column in inputs.items()}
    total = sum(sizes.values())
    memory = f"such columns would take {4e-9 * total:,.1f} GB, over the limit of {4e-9 * MAX_ONE_HOT_CELLS:g}"
    for name, size in Counter(sizes).most_common():
        if total > MAX_ONE_HOT_CELLS:
            total -= size
            counts = f"{size // len(sheet):,} categories in {len(sheet):,} rows"
            yield UnfitColumn(sheet, name, f"has {counts}: {memory}, unless rare categories are merged")


def _n_one_hot_cells(column: Column) -> int:
    if isinstance(column, Labels) and len(column.keys) > MANY_CATEGORIES:
        return len(column.keys) * len(column.codes)
    return 0


def _numbers_rows(column: Column) -> bool:
    if isinstance(column, Labels) or (column.values % 1).any():
        return False
    return len(np.unique(column.values)) == len(column.values)
