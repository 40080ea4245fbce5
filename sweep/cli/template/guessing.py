"""The settings that `sweep init` chooses for a table, each guess with its reason."""

import contextlib
import functools
from typing import Any

import numpy as np

from sweep._util.locations import locate
from sweep._util.text import label
from sweep.cli.template.subjects import subject_column
from sweep.cli.template.time_order import drifts, time_column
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

_MOST_FOLDS, _MOST_ROWS_IN_FOLDS = 5, 20_000


class Guesses:
    """Reads a table, and decides wherever a grid would be asked to. The user's own settings always stand."""

    def __init__(self, given: Settings) -> None:
        """`given` holds values as a grid file spells them, with `data` and `target` among them."""
        self.decisions: list[Decision] = []
        self.warnings: list[str] = []
        self._given = dict(given)
        self._read_file = functools.cache(functools.partial(read_file, locate(given["data"]), given["data"]))
        self.table = self._read()
        self._avoid_leaks()
        self._choose_folds()

    @property
    def settings(self) -> dict[str, Any]:
        """The given settings with the decisions applied."""
        settings = dict(self._given)
        for key, value, _ in self.decisions:
            settings[key] = [*settings.get(key, []), *value] if key in LISTS else value
        return settings

    def _parsed(self) -> Settings:
        parsed = {key: parse_value(GRID_KEYS, key, value, key) for key, value in self.settings.items()}
        return resolve(DATA_SETTINGS, parsed, {}, lambda role, name: {})

    def _sheet(self) -> Sheet:
        return self._read_file(FileFormat.of(self._parsed()))

    def _read(self) -> Table:
        while True:
            try:
                sheet, one_name = self._sheet(), ",".join(self._given["target"])
                if sheet.has(one_name):  # its commas part nothing
                    self._given["target"] = [one_name]
                return read_table(sheet, Roles.of(self._parsed()))
            except AmbiguousTable as error:
                if not error.decisions or not all(map(self._is_open, error.decisions)):
                    raise
                if error.decisions[0].setting in FileFormat._fields:  # other rows may need other guesses
                    self.decisions = [made for made in self.decisions if made.setting in FileFormat._fields]
                self.decisions += error.decisions

    def _is_open(self, decision: Decision) -> bool:
        """Tells whether a decision is new, and leaves the user's own standing. Lists may grow."""
        can_grow = decision.setting in (*LISTS, "skip_rows")
        return decision not in self.decisions and (can_grow or decision.setting not in self._given)

    def _avoid_leaks(self) -> None:
        table = self.table
        sheet = rows_with_targets(with_rules(self._sheet(), table.roles.rules), [*table.targets])
        others = [name for name in sheet.names if name not in table.targets]
        time = time_column(sheet, others)
        if time and "split" not in self._given:
            self._split_in_order(*time)
        declared = [name for key in LISTS for name in self._given.get(key, [])]
        undeclared = [name for name in others if not sheet.is_listed(name, declared)]
        subject = None if "group" in self._given else subject_column(sheet, table, undeclared)
        if subject:
            self._group_by(*subject)
        if not (time or self.settings.keys() & {"split", "group"}) and drifts(table):
            self.warnings.append(
                "Each row resembles the one before. If the rows are in time order, a random split flatters "
                'the scores: set split = "ordered" in place of `folds`.'
            )

    def _split_in_order(self, name: str, is_latest_last: bool) -> None:
        danger = f"the rows are in the order of {label(name)}"
        reason = f"{danger}, so the last ones are the test rows"
        if not is_latest_last:
            reason += "; they are the earliest, so sort the file to test on the latest"
        if self._given.keys() & {"folds", "split_seed"}:
            self.warnings.append(f'Scores may be too good: {danger}, which needs split = "ordered".')
        else:
            self._try([*self.decisions, Decision("split", "ordered", reason)], danger)

    def _group_by(self, name: str, n_subjects: int) -> None:
        danger = f"{label(name)} seems to name {n_subjects:,} subjects, whose rows must stay in one split"
        others = [made for made in self.decisions if made.value != [name]]
        reason = f"{danger}; list it in `categorical` or `drop` if not"
        self._try([*others, Decision("group", name, reason)], danger)

    def _try(self, decisions: list[Decision], danger: str) -> None:
        """Adopts these decisions if the table can still be split. If not, it warns of the danger."""
        before, self.decisions, key = (self.decisions, self.table), decisions, decisions[-1].setting
        try:
            if key == "group":
                self.table = self._read()
            self._require_splits()
        except InputError as error:
            self.decisions, self.table = before
            self.warnings.append(f"Scores may be too good: {danger}, but `{key}` fails. {error}")

    def _choose_folds(self) -> None:
        """Cross-validates a small table, over as many folds as its rarest class and its groups allow."""
        table = self.table
        counts = np.bincount(table.labels.codes) if table.labels else np.array([len(table)])
        is_free = not self._given.keys() & {"folds", "val_fraction"} and self._parsed()["split"] == "random"
        most = min(_MOST_FOLDS, int(0.8 * counts.min() - 1))
        for folds in range(most, 1, -1) if is_free and len(table) <= _MOST_ROWS_IN_FOLDS else ():
            with contextlib.suppress(InputError):
                self._require_splits(folds=folds)
                self.decisions.append(Decision("folds", folds, ""))
                return
        self._require_splits()

    def _require_splits(self, **changes: Any) -> None:
        settings = {**self._parsed(), **changes}
        splitter = Splitter(self.table, settings)
        for fold in range(settings.get("folds", 1)):
            splitter.rows(fold)
