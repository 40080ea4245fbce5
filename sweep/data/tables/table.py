"""Parses and checks a sheet as a table that can be learned from: its inputs, its targets and its groups."""

import functools
import hashlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from sweep.data.tables import kinds, layout
from sweep.data.tables.encoding import Column, comparable_arrays
from sweep.data.tables.inputs import read_inputs
from sweep.data.tables.labels import Labels, labels
from sweep.data.tables.letter_case import require_clear_case
from sweep.data.tables.notation import has_points_by_default, with_rules
from sweep.data.tables.reading import FileFormat, ValueRules
from sweep.data.tables.repeats import count_copies, count_repeats, first_copies
from sweep.data.tables.sheet import Sheet
from sweep.data.tables.targets import read_classes, read_targets
from sweep.data.tables.threads import map_columns
from sweep.data.tables.totals import require_no_sums, require_no_total_label
from sweep.settings.identity import digest
from sweep.settings.registry import CLASSIFICATION, REGRESSION
from sweep.settings.values import Settings, columns_in, format_value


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
            target=columns_in(settings.get("target")),
            drop=columns_in(settings.get("drop")),
            group=settings.get("group"),
            problem=settings.get("problem"),
            rules=ValueRules.of(settings),
            group_repeats=settings.get("group_repeats"),
            check_totals=settings.get("check_totals", True),
        )


@dataclass(frozen=True, eq=False)
class Table:
    """The rows that have a target, with each column parsed as numbers or labels."""

    name: str
    remark: str  # a guess about its file
    file_format: FileFormat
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
    copies: np.ndarray | None = None  # an id that equal rows share, if they are to stay in one split

    def __len__(self) -> int:
        return len(self.row_numbers)

    @property
    def problem(self) -> str:
        return CLASSIFICATION if self.classes else REGRESSION

    @property
    def labels(self) -> Labels | None:
        """The target column in classification, and None in regression."""
        first = next(iter(self.targets.values()))
        return first if isinstance(first, Labels) else None

    @property
    def used(self) -> dict[str, Column]:
        """The inputs that are neither constant nor empty."""
        return {name: column for name, column in self.inputs.items() if not column.is_constant}

    @property
    def is_grouped(self) -> bool:
        """Whether some rows must stay together in one split."""
        return self.groups is not None or self.copies is not None

    @functools.cached_property
    def sampling_units(self) -> np.ndarray:
        """For each row, the id of what stays whole in a split: its group, its set of copies, or itself."""
        if self.groups:
            own_ids = len(self.groups.keys) + np.arange(len(self))  # a row without a group is one by itself
            ids = np.where(self.groups.is_missing, own_ids, self.groups.codes)
            return np.unique(ids, return_inverse=True)[1]
        return np.arange(len(self)) if self.copies is None else self.copies

    @functools.cached_property
    def scored_digest(self) -> str:
        """A hash of what decides the splits and their targets."""
        grouping = self.groups.digest if self.groups else None
        if self.copies is not None:
            grouping = hashlib.sha256(self.copies.data).hexdigest()
        return digest([column.digest for column in self.targets.values()], grouping)

    @functools.cached_property
    def digest(self) -> str:
        """A hash of the content as read. Names and the columns that do not count stay out."""
        input_digests = map_columns(lambda column: column.digest, self.used.values(), len(self))
        return digest(self.scored_digest, input_digests)


class _NamedColumns(NamedTuple):
    """The columns that a grid's settings name, spelt as the sheet spells them."""

    targets: list[str]
    drop: list[str]
    categorical: list[str]
    numeric: list[str]
    group: str | None

    @property
    def declared_problem(self) -> str | None:
        """The problem that follows from listing a target in `categorical` or `numeric`."""
        if set(self.targets) & set(self.categorical):
            return CLASSIFICATION
        if set(self.targets) & set(self.numeric):
            return REGRESSION
        return None


def read_table(sheet: Sheet, roles: Roles) -> Table:
    """Parses a sheet's columns in these roles, or raises an `InputError` that says what to change."""
    layout.require_columns(sheet)
    roles = roles._replace(target=sheet.targets or roles.target)
    if not roles.target:
        raise sheet.error(f"say which column to predict, such as target = {format_value(sheet.names[-1])}.")
    layout.require_header(sheet, roles.target)
    named = _find_named_columns(sheet, roles)

    n_all_rows = len(sheet)
    sheet = rows_with_targets(with_rules(sheet, roles.rules), named.targets)
    ignored = {*named.drop, named.group, *sheet.index}
    declared = {*named.categorical, *named.numeric}
    names = [name for name in sheet.names if name not in ignored]
    layout.require_no_units(sheet, [name for name in names if name not in declared])
    if roles.check_totals:
        require_no_total_label(sheet)

    targets = read_targets(sheet, named.targets, roles.problem or named.declared_problem)
    inputs = read_inputs(sheet, [name for name in names if name not in targets], named.drop)
    if roles.check_totals:
        require_no_sums(sheet, inputs | targets)
    labelled = {name: column for name, column in (targets | inputs).items() if isinstance(column, Labels)}
    groups = None
    if named.group:
        groups = labels(sheet, named.group)
        labelled[named.group] = groups
    require_clear_case(sheet, labelled)

    table = Table(
        name=sheet.name,
        remark=sheet.remark,
        file_format=sheet.file_format,
        roles=roles,
        columns=[name for name in sheet.names if name not in sheet.targets],
        has_names=sheet.has_names,
        separator=sheet.separator,
        decimal=sheet.decimal or ("." if has_points_by_default(sheet) else ""),
        row_numbers=sheet.row_numbers,
        n_left_out=n_all_rows - len(sheet),
        inputs=inputs,
        targets=targets,
        classes=read_classes(sheet, targets),
        groups=groups,
    )
    if named.group or roles.group_repeats is False:
        return table
    return replace(table, copies=_find_copies(table))


def rows_with_targets(sheet: Sheet, targets: list[str]) -> Sheet:
    """Leaves out the rows that lack a target, after checking that the sheet has distinct names and rows."""
    [(commonest_name, count)] = Counter(sheet.names).most_common(1)
    if count > 1:
        raise sheet.error(
            f"{count} columns are named {format_value(commonest_name)}. Give each its own name."
        )
    if not len(sheet):
        raise sheet.error("it has no rows.")
    layout.require_one_header(sheet)
    lacks_target = np.any([kinds.is_absent(sheet, name) for name in targets], axis=0)
    sheet = sheet.without(lacks_target)
    if not len(sheet):
        raise sheet.error(f"no row has a value for {' and '.join(map(format_value, targets))}.")
    return sheet


def _find_named_columns(sheet: Sheet, roles: Roles) -> _NamedColumns:
    """Finds every column that the settings name, and checks that their roles do not conflict."""

    def find_all(setting: str, names: Sequence[str]) -> list[str]:
        return list(dict.fromkeys(sheet.find(name, setting) for name in names))

    targets = find_all("target", roles.target)
    drop = find_all("drop", roles.drop)
    categorical = find_all("categorical", roles.rules.categorical)
    numeric = find_all("numeric", roles.rules.numeric)
    if isinstance(roles.rules.ignore_case, tuple):
        find_all("ignore_case", roles.rules.ignore_case)  # only to check that they exist
    group = sheet.find(roles.group, "group") if roles.group else None

    for target in targets:
        if target in drop or target == group:
            raise sheet.error(
                f"{format_value(target)} is the target, so it cannot be dropped or be the group."
            )
    in_both = set(categorical) & set(numeric)
    if in_both:
        raise sheet.error(
            f"{format_value(min(in_both))} is in `categorical` and in `numeric`. Take it out of one."
        )
    return _NamedColumns(targets, drop, categorical, numeric, group)


def _find_copies(table: Table) -> np.ndarray | None:
    """Gives rows with equal inputs one id. Returns None if no more of them repeat than chance explains.

    Rows that differ only in the target go together too. Apart, they would teach each other's wrong answer.
    """
    inputs = comparable_arrays(table.used, table.used)
    targets = comparable_arrays(table.targets, table.targets)
    if not (table.roles.group_repeats or count_copies(inputs, targets)):
        return None
    first = first_copies(inputs, len(table))
    if not count_repeats(first):
        return None
    return np.unique(first, return_inverse=True)[1].astype(np.int32)
