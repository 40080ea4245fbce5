"""The settings that `sweep init` chooses for a table, each guess with its reason."""

import contextlib
import functools
from collections import defaultdict
from typing import Any

import numpy as np

from sweep.errors import InputError
from sweep.grid.parsing import parse_value
from sweep.locations import locate
from sweep.settings.declared import DATA_SETTINGS, GRID_KEYS, LISTS
from sweep.settings.resolve import resolve
from sweep.settings.values import Settings
from sweep.starter.subjects import subject_column
from sweep.starter.time_order import drifts, time_column
from sweep.tables.doubts import Decision, Doubt
from sweep.tables.files import read_file
from sweep.tables.reading import FileFormat
from sweep.tables.sheet import Sheet
from sweep.tables.splits import Splitter
from sweep.tables.table import Roles, Table, read_table, rows_with_targets
from sweep.text import label

_MOST_FOLDS, _MOST_ROWS_IN_FOLDS = 5, 20_000


class Guesses:
    """Reads a table, and decides wherever a grid would be asked to. The user's own settings always stand."""

    def __init__(self, given: Settings) -> None:
        """`given` holds values as a grid file spells them, with `data` and `target` among them."""
        self.settings = dict(given)
        self.notes = defaultdict[str, list[str]](list)  # the reasons, by setting
        self.warnings: list[str] = []
        self._given = given
        self._sheet = functools.cache(functools.partial(read_file, locate(given["data"]), given["data"]))
        self.table = self._read()
        self._avoid_leaks()
        self._choose_folds()

    def _parsed(self) -> Settings:
        own = {key: parse_value(GRID_KEYS, key, value, key) for key, value in self.settings.items()}
        return resolve(DATA_SETTINGS, own, {}, lambda role, name: {})

    def _current_sheet(self) -> Sheet:
        return self._sheet(FileFormat.of(self._parsed()))

    def _read(self) -> Table:
        while True:
            try:
                sheet = self._current_sheet()
                if len(target := self._given["target"]) > 1 and sheet.has(",".join(target)):
                    self.settings["target"] = [",".join(target)]
                return read_table(sheet, Roles.of(self._parsed()))
            except Doubt as doubt:
                if not all([*map(self._decide, doubt.decisions)] or [False]):
                    raise

    def _decide(self, decision: Decision) -> bool:
        """Applies a decision, unless the user has made another. Tells whether it changed anything."""
        key, value, reason = decision
        if key in LISTS:
            value = [*dict.fromkeys([*self.settings.get(key, []), *value])]
        elif key in self._given and key != "skip_rows":
            return False
        if self.settings.get(key) == value:
            return False
        self.settings[key] = value
        self.notes[key].append(reason)
        return True

    def _avoid_leaks(self) -> None:
        table, sheet = self.table, self._current_sheet()
        sheet = rows_with_targets(table.ruled(sheet), [*table.targets])
        others = [name for name in sheet.names if name not in table.targets]
        time = time_column(sheet, others)
        if time and "split" not in self._given:
            self._split_in_order(*time)
        declared = [name for key in LISTS for name in self._given.get(key, [])]
        undeclared = [name for name in others if not sheet.is_listed(name, declared)]
        if "group" not in self._given and (subject := subject_column(sheet, table, undeclared)):
            name, count = subject
            reason = f"{label(name)} seems to name {count:,} subjects, whose rows must stay in one split"
            self._try(Decision("group", name, f"{reason}; list it in `categorical` or `drop` if not"), reason)
        if not self.settings.keys() & {"split", "group", "folds"} and not time and drifts(table):
            self.warnings.append(
                "Each row resembles the one before. If the rows are in time order, a random split flatters "
                'the scores: set split = "ordered" in place of `folds`.'
            )

    def _split_in_order(self, name: str, is_latest_last: bool) -> None:
        reason = f"the rows are in the order of {label(name)}, so the last ones are the test rows"
        if not is_latest_last:
            reason += "; they are the earliest, so sort the file to test on the latest"
        self._try(Decision("split", "ordered", reason), f"the rows are in the order of {label(name)}")

    def _try(self, decision: Decision, danger: str) -> None:
        """Applies a decision if the table can still be split. If not, it warns of the danger."""
        before = dict(self.settings), {key: [*notes] for key, notes in self.notes.items()}, self.table
        try:
            self._decide(decision)
            if decision.setting == "group":
                self._forget(decision.value)
                self.table = self._read()
            self._require_splits()
        except InputError as error:
            self.settings, notes, self.table = before
            self.notes = defaultdict(list, notes)
            self.warnings.append(f"Scores may be too good: {danger}, but `{decision.setting}` fails. {error}")

    def _forget(self, name: str) -> None:
        """Takes a column out of the guessed lists, which have a note for each of their guessed columns."""
        for key in ("drop", "categorical"):
            if name in (names := self.settings.get(key, [])):
                del self.notes[key][names.index(name) - len(names)]
                self.settings[key] = [other for other in names if other != name]

    def _choose_folds(self) -> None:
        """Cross-validates a small table, over as many folds as its rarest class and its groups allow."""
        table, settings = self.table, self.settings
        counts = np.bincount(table.labels.codes) if table.labels else np.array([len(table)])
        is_free = not settings.keys() & {"folds", "val_fraction"} and settings.get("split") != "ordered"
        most = min(_MOST_FOLDS, int(0.8 * counts.min() - 1))
        for folds in range(most, 1, -1) if is_free and len(table) <= _MOST_ROWS_IN_FOLDS else ():
            with contextlib.suppress(InputError):
                self._require_splits(folds=folds)
                settings["folds"] = folds
                return
        self._require_splits()

    def _require_splits(self, **changes: Any) -> None:
        settings = {**self._parsed(), **changes}
        splitter = Splitter(self.table, settings)
        for fold in range(settings.get("folds", 1)):
            splitter.rows(fold)
