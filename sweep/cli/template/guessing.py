"""The settings that `sweep init` chooses for a table, each guess with its reason."""

import contextlib
import functools
from typing import Any

import numpy as np

from sweep._util.locations import locate
from sweep._util.text import label
from sweep.cli.template.subjects import SubjectColumn, find_subject_column
from sweep.cli.template.time_order import TimeColumn, find_time_column, looks_like_time_series
from sweep.data.tables.ambiguity import AmbiguousTable, Decision
from sweep.data.tables.files import read_file
from sweep.data.tables.notation import with_rules
from sweep.data.tables.reading import FileFormat
from sweep.data.tables.sheet import Sheet
from sweep.data.tables.splits import Splitter
from sweep.data.tables.table import Roles, Table, read_table, rows_with_targets
from sweep.errors import InputError
from sweep.grid.parsing import parse_value
from sweep.settings.declared import DATA_SETTINGS, GRID_KEYS, LISTS
from sweep.settings.resolve import resolve
from sweep.settings.values import Settings

_MAX_FOLDS = 5
_MAX_ROWS_FOR_FOLDS = 20_000
_NON_TEST_FRACTION = 0.8  # of the rows, by default


class Guesses:
    """Reads a table, and decides wherever a grid would be asked to. The user's own settings always stand."""

    def __init__(self, given: Settings) -> None:
        """`given` holds values as a grid file spells them, with `data` and `target` among them."""
        self.decisions: list[Decision] = []
        self.warnings: list[str] = []
        self._given = dict(given)
        self._read_file = functools.cache(functools.partial(read_file, locate(given["data"]), given["data"]))
        self.table = self._read_table()
        self._avoid_leaks()
        self._choose_folds()

    @property
    def settings(self) -> dict[str, Any]:
        """The given settings with the decisions applied."""
        settings = dict(self._given)
        for key, value, _ in self.decisions:
            settings[key] = [*settings.get(key, []), *value] if key in LISTS else value
        return settings

    def _resolve_settings(self) -> Settings:
        """Parses the settings, and fills in the defaults."""
        parsed = {key: parse_value(GRID_KEYS, key, value, key) for key, value in self.settings.items()}
        return resolve(DATA_SETTINGS, parsed, {}, lambda role, name: {})

    def _read_sheet(self) -> Sheet:
        return self._read_file(FileFormat.of(self._resolve_settings()))

    def _read_table(self) -> Table:
        """Reads the table again and again, adopting the decisions that each ambiguity proposes."""
        while True:
            try:
                sheet = self._read_sheet()
                joined_targets = ",".join(self._given["target"])
                if sheet.has(joined_targets):  # the commas are part of one column's name
                    self._given["target"] = [joined_targets]
                return read_table(sheet, Roles.of(self._resolve_settings()))
            except AmbiguousTable as error:
                if not error.decisions or not all(map(self._can_adopt, error.decisions)):
                    raise
                if _is_about_format(error.decisions[0]):  # other rows may need other guesses
                    self.decisions = list(filter(_is_about_format, self.decisions))
                self.decisions += error.decisions

    def _can_adopt(self, decision: Decision) -> bool:
        """Tells whether a decision is new, and leaves the user's own standing. Lists may grow."""
        can_grow = decision.setting in (*LISTS, "skip_rows")
        return decision not in self.decisions and (can_grow or decision.setting not in self._given)

    def _avoid_leaks(self) -> None:
        """Splits in time order or by subject, where a random split would flatter the scores."""
        table = self.table
        sheet = with_rules(self._read_sheet(), table.roles.rules)
        sheet = rows_with_targets(sheet, list(table.targets))
        non_targets = [name for name in sheet.names if name not in table.targets]

        time_column = find_time_column(sheet, non_targets)
        if time_column and "split" not in self._given:
            self._split_in_order(time_column)

        declared = [name for key in LISTS for name in self._given.get(key, [])]
        undeclared = [name for name in non_targets if not sheet.is_listed(name, declared)]
        subject_column = None if "group" in self._given else find_subject_column(sheet, table, undeclared)
        if subject_column:
            self._group_by(subject_column)

        is_handled = time_column or self.settings.keys() & {"split", "group"}
        if not is_handled and looks_like_time_series(table):
            self.warnings.append(
                "Each row resembles the one before. If the rows are in time order, a random split flatters "
                'the scores: set split = "ordered" in place of `folds`.'
            )

    def _split_in_order(self, column: TimeColumn) -> None:
        danger = f"the rows are in the order of {label(column.name)}"
        reason = f"{danger}, so the last ones are the test rows"
        if not column.is_ascending:
            reason += "; they are the earliest, so sort the file to test on the latest"
        if self._given.keys() & {"folds", "split_seed"}:
            self.warnings.append(f'Scores may be too good: {danger}, which needs split = "ordered".')
        else:
            self._adopt_or_warn([*self.decisions, Decision("split", "ordered", reason)], danger)

    def _group_by(self, column: SubjectColumn) -> None:
        name, n_subjects = column
        danger = f"{label(name)} seems to name {n_subjects:,} subjects, whose rows must stay in one split"
        reason = f"{danger}; list it in `categorical` or `drop` if not"
        about_other_columns = [decision for decision in self.decisions if decision.value != [name]]
        self._adopt_or_warn([*about_other_columns, Decision("group", name, reason)], danger)

    def _adopt_or_warn(self, decisions: list[Decision], danger: str) -> None:
        """Adopts decisions, whose last is new, if the table can still be split. If not, it warns."""
        old_decisions = self.decisions
        old_table = self.table
        key = decisions[-1].setting
        self.decisions = decisions
        try:
            if key == "group":
                self.table = self._read_table()
            self._require_splits()
        except InputError as error:
            self.decisions = old_decisions
            self.table = old_table
            self.warnings.append(f"Scores may be too good: {danger}, but `{key}` fails. {error}")

    def _choose_folds(self) -> None:
        """Cross-validates a small table, over as many folds as its rarest class and its groups allow."""
        table = self.table
        is_given = self._given.keys() & {"folds", "val_fraction"}
        if (
            not is_given
            and self._resolve_settings()["split"] == "random"
            and len(table) <= _MAX_ROWS_FOR_FOLDS
        ):
            n_rarest = np.bincount(table.labels.codes).min() if table.labels else len(table)
            max_folds = min(_MAX_FOLDS, int(_NON_TEST_FRACTION * n_rarest - 1))
            for folds in range(max_folds, 1, -1):
                with contextlib.suppress(InputError):
                    self._require_splits(folds=folds)
                    self.decisions.append(Decision("folds", folds, ""))
                    return
        self._require_splits()

    def _require_splits(self, **changes: Any) -> None:
        """Raises an `InputError` unless every fold can be made, with these changes to the settings."""
        settings = {**self._resolve_settings(), **changes}
        splitter = Splitter(self.table, settings)
        for fold in range(settings.get("folds", 1)):
            splitter.rows(fold)


def _is_about_format(decision: Decision) -> bool:
    return decision.setting in FileFormat._fields
