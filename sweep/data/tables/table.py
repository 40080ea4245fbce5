"""A table that can be learned from: its inputs, its targets and its groups."""

import functools
import hashlib
from collections import Counter
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from sweep.data.tables import kinds, layout
from sweep.data.tables.ambiguity import AmbiguousTable, Decision
from sweep.data.tables.encoding import Column, comparable
from sweep.data.tables.inputs import MAX_ONE_HOT_CELLS, n_one_hot_cells, read_inputs
from sweep.data.tables.labels import Labels, labels, labels_like, require_clear_case, typed
from sweep.data.tables.notation import has_points_by_default, with_rules
from sweep.data.tables.numbers import Numbers, like_training, numbers
from sweep.data.tables.reading import FileFormat, ValueRules
from sweep.data.tables.repeats import count_copies, count_repeats, first_copies
from sweep.data.tables.sheet import Sheet
from sweep.data.tables.threads import map_columns
from sweep.data.tables.totals import require_no_sums, require_no_total_label
from sweep.settings.declared import COLUMN_LISTS
from sweep.settings.identity import digest
from sweep.settings.registry import CLASSIFICATION, MAX_GUESSED_CLASSES, REGRESSION
from sweep.settings.values import Settings, columns_in, shown

_MOST_CODED_CLASSES = 20


class Roles(NamedTuple):
    """What a grid says of a table's columns and rows."""

    target: tuple[str, ...]
    drop: tuple[str, ...] = ()
    group: str | None = None
    problem: str | None = None
    rules: ValueRules = ValueRules()
    group_repeats: bool | None = None
    check_totals: bool = True

    @classmethod
    def of(cls, settings: Settings) -> Roles:
        return cls(
            columns_in(settings.get("target")),
            columns_in(settings.get("drop")),
            settings.get("group"),
            settings.get("problem"),
            ValueRules.of(settings),
            settings.get("group_repeats"),
            settings.get("check_totals", True),
        )


@dataclass(frozen=True, eq=False)
class Table:
    name: str
    remark: str  # a guess about its file
    form: FileFormat
    roles: Roles
    columns: list[str]  # all of the sheet's, or of X
    has_names: bool
    separator: str
    decimal: str
    row_numbers: np.ndarray
    n_left_out: int  # rows without a target
    inputs: dict[str, Column]
    targets: dict[str, Column]
    classes: list[Any]  # the target's labels, in the order of its keys; none in regression
    groups: Labels | None = None
    copies: np.ndarray | None = None  # numbers the different rows, if copies are to stay in one split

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

    @property
    def is_grouped(self) -> bool:
        return self.groups is not None or self.copies is not None

    @functools.cached_property
    def units(self) -> np.ndarray:
        """Numbers each row by what stays whole in a split: its group, its set of copies, or itself."""
        if self.groups:  # a row without a group is one by itself
            own = len(self.groups.keys) + np.arange(len(self))
            return np.unique(np.where(self.groups.is_missing, own, self.groups.codes), return_inverse=True)[1]
        return np.arange(len(self)) if self.copies is None else self.copies

    def __len__(self) -> int:
        return len(self.row_numbers)

    @functools.cached_property
    def scored_digest(self) -> str:
        """Of what decides the splits and their targets."""
        units = self.groups and self.groups.digest
        if self.copies is not None:
            units = hashlib.sha256(self.copies.data).hexdigest()
        return digest([column.digest for column in self.targets.values()], units)

    @functools.cached_property
    def digest(self) -> str:
        """Of the content as read. Names and the columns that do not count stay out."""
        return digest(
            self.scored_digest, map_columns(lambda column: column.digest, self.used.values(), len(self))
        )


def read_table(sheet: Sheet, roles: Roles) -> Table:
    layout.require_columns(sheet)
    if not (roles := roles._replace(target=sheet.targets or roles.target)).target:
        raise sheet.error(f"say which column to predict, such as target = {shown(sheet.names[-1])}.")
    layout.require_header(sheet, roles.target)
    given = roles.target, roles.drop, roles.rules.categorical, roles.rules.numeric
    targets, drop, categorical, numeric = (
        [*dict.fromkeys(sheet.find(name, key) for name in names)]
        for key, names in zip(COLUMN_LISTS, given, strict=True)
    )
    for name in roles.rules.ignore_case if isinstance(roles.rules.ignore_case, tuple) else ():
        sheet.find(name, "ignore_case")
    group = roles.group and sheet.find(roles.group, "group")
    if name := next((name for name in targets if name in (*drop, group)), None):
        raise sheet.error(f"{shown(name)} is the target, so it cannot be dropped or be the group.")
    if both := {*categorical} & {*numeric}:
        raise sheet.error(f"{shown(min(both))} is in `categorical` and in `numeric`. Take it out of one.")
    problem = roles.problem
    if problem is None and {*targets} & {*categorical, *numeric}:
        problem = CLASSIFICATION if {*targets} & {*categorical} else REGRESSION

    whole = with_rules(sheet, roles.rules)
    sheet = rows_with_targets(whole, targets)
    unread, declared = {*drop, group, *sheet.index}, {*categorical, *numeric}
    names = [name for name in sheet.names if name not in unread]
    layout.require_no_units(sheet, [name for name in names if name not in declared])
    if roles.check_totals:
        require_no_total_label(sheet)
    found = _targets(sheet, targets, problem)
    inputs = read_inputs(sheet, [name for name in names if name not in targets], drop)
    if roles.check_totals:
        require_no_sums(sheet, inputs | found)
    groups = {group: labels(sheet, group)} if group else {}
    read = found | inputs | groups
    require_clear_case(sheet, {name: column for name, column in read.items() if isinstance(column, Labels)})
    first = found[targets[0]]
    table = Table(
        sheet.name,
        sheet.remark,
        sheet.form,
        roles,
        [name for name in sheet.names if name not in sheet.targets],
        sheet.has_names,
        sheet.separator,
        sheet.decimal or ("." if has_points_by_default(sheet) else ""),
        sheet.row_numbers,
        len(whole) - len(sheet),
        inputs,
        found,
        _classes(sheet, targets[0], first) if isinstance(first, Labels) else [],
        groups[group] if group else None,
    )
    return table if group or roles.group_repeats is False else replace(table, copies=_copies(table))


def read_test_table(sheet: Sheet, table: Table) -> Table:
    """Reads more rows for a table. They have no say in what its columns and classes are."""
    columns = table.used | table.targets
    amounts = [name for name, column in columns.items() if isinstance(column, Numbers)]
    whole = like_training(sheet, table.roles.rules, amounts, table.separator, table.decimal)
    sheet = rows_with_targets(whole, [sheet.find(name, "target") for name in table.targets])

    def alike(name: str, column: Column, purpose: str) -> Column:
        if isinstance(column, Labels):
            return labels_like(sheet, sheet.find(name, purpose), column.keys, column.spellings, column.apart)
        return numbers(sheet, sheet.find(name, purpose))

    inputs = {name: alike(name, column, f"an input of {table.name}") for name, column in table.used.items()}
    targets = {name: alike(name, column, "target") for name, column in table.targets.items()}
    if table.roles.check_totals:
        require_no_total_label(sheet)
        require_no_sums(sheet, inputs | targets)
    test = replace(
        table,
        name=sheet.name,
        remark=sheet.remark,
        row_numbers=sheet.row_numbers,
        n_left_out=len(whole) - len(sheet),
        inputs=inputs,
        targets=targets,
        groups=None,
        copies=None,
    )
    if test.labels and table.labels and (is_new := test.labels.codes_in(table.labels.keys) < 0).any():
        fix = f"is a class that {table.name} lacks, so no network could learn it. Correct or remove the row."
        raise sheet.cell_error(sheet.find(next(iter(targets)), "target"), is_new.argmax(), fix)
    if (group := table.roles.group) and table.groups and sheet.has(group):
        name = sheet.find(group, "group")
        groups = labels_like(sheet, name, table.groups.keys, table.groups.spellings, table.groups.apart)
        is_shared = (groups.codes_in(table.groups.keys) >= 0) & ~groups.is_missing
        if is_shared.any():
            fix = f"is a group in {table.name} too, but a group must stay in one split. Remove it from one."
            raise sheet.cell_error(name, is_shared.argmax(), fix)
        return replace(test, groups=groups)
    return test


def rows_with_targets(sheet: Sheet, targets: list[str]) -> Sheet:
    [(name, count)] = Counter(sheet.names).most_common(1)
    if count > 1:
        raise sheet.error(f"{count} columns are named {shown(name)}. Give each its own name.")
    if not len(sheet):
        raise sheet.error("it has no rows.")
    layout.require_one_header(sheet)
    sheet = sheet.without(np.any([kinds.is_absent(sheet, name) for name in targets], axis=0))
    if not len(sheet):
        raise sheet.error(f"no row has a value for {' and '.join(map(shown, targets))}.")
    return sheet


def _targets(sheet: Sheet, names: list[str], problem: str | None) -> dict[str, Column]:
    if len(names) > 1 and problem == CLASSIFICATION:
        raise sheet.error("classification takes one target. For several, make `target` an axis.")
    if len(names) > 1 or problem == REGRESSION:
        return {name: numbers(sheet, name) for name in names}
    [name] = names
    if problem is None:
        column = kinds.target_column(sheet, name)
        if isinstance(column, Numbers) and len(values := np.unique(column.values)) > 2:
            if len(values) <= MAX_GUESSED_CLASSES and not (values % 1).any():
                raise _unclear_problem(sheet, name, values)
            return {name: column}
    return {name: labels(sheet, name)}


def _unclear_problem(sheet: Sheet, name: str, values: np.ndarray) -> AmbiguousTable:
    is_coded = len(values) <= _MOST_CODED_CLASSES and np.ptp(values) < len(values)
    guess = CLASSIFICATION if is_coded else REGRESSION
    return AmbiguousTable(
        f"{sheet.name}: the target {shown(name)} has {len(values)} whole numbers, from "
        f"{values[0]:.0f} to {values[-1]:.0f}, which could be classes or amounts. "
        f'Add problem = "{CLASSIFICATION}" or problem = "{REGRESSION}".',
        Decision("problem", guess, f"{guess} is a guess from {len(values)} whole numbers, so check it"),
    )


def _classes(sheet: Sheet, name: str, column: Labels) -> list[Any]:
    target = f"the target {shown(name)}"
    if column.is_constant:
        raise sheet.error(
            f"{target} has only one class, {shown(column.spellings[0])}: nothing can be learned."
        )
    if n_one_hot_cells(column) > MAX_ONE_HOT_CELLS or len(column.keys) > max(20, len(sheet) / 2):
        raise sheet.error(
            f"{target} has {len(column.keys):,} classes in {len(sheet):,} rows, which is too many. "
            f'Merge the rare ones, or if they are amounts, set problem = "{REGRESSION}".'
        )
    return typed(sheet, name, column)


def _copies(table: Table) -> np.ndarray | None:
    """Numbers the rows by their inputs, unless no more repeat than chance explains.

    Rows that differ only in the target go together too. Apart, they would teach each other's wrong answer.
    """
    inputs, targets = (comparable(columns, columns) for columns in (table.used, table.targets))
    if not (table.roles.group_repeats or count_copies(inputs, targets)):
        return None
    first = first_copies(inputs, len(table))
    return np.unique(first, return_inverse=True)[1].astype(np.int32) if count_repeats(first) else None
