"""Reads raw rows from memory or a file, and matches them to the columns that a network was trained on."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from sweep._util.locations import locate
from sweep._util.text import listed
from sweep.data.dataset import Scaler
from sweep.data.tables.encoding import Column, Input, features
from sweep.data.tables.files import read_file
from sweep.data.tables.frames import from_memory
from sweep.data.tables.labels import labels_like
from sweep.data.tables.notation import with_rules
from sweep.data.tables.numbers import numbers, with_training_rules
from sweep.data.tables.opening import read_in_any_format
from sweep.data.tables.reading import FileFormat, ValueRules
from sweep.data.tables.sheet import Sheet, is_number, may_be_index
from sweep.settings.values import Settings, columns_in

_MAX_AMBIGUOUS_COLUMNS = 2  # a first row of "0" or "0,1" may be data as well as numbered names


@dataclass(frozen=True, eq=False)
class Preprocessing:
    """The stored preprocessing of one data set or fold."""

    inputs: list[Input]
    scaler: Scaler
    columns: list[str]  # all of the table's, or of X
    targets: tuple[str, ...] = ()
    has_names: bool = False  # whether the columns had names in training
    separator: str = ""
    decimal: str = "."
    file_format: FileFormat = field(default_factory=FileFormat)
    rules: ValueRules = field(default_factory=ValueRules)
    groups_repeats: bool = False

    @classmethod
    def of_numbers(cls, scaler: Scaler) -> Preprocessing:
        """Returns the preprocessing of a generated task, whose rows are numbers with none missing."""
        names = [str(index) for index in range(len(scaler.center))]
        return cls([Input(name) for name in names], scaler, names)

    @classmethod
    def of_table(
        cls, record: Mapping[str, Any], settings: Settings, fold: int, scaler: Scaler
    ) -> Preprocessing:
        """Restores one fold's preprocessing from a table's stored record.

        What an older record lacks defaults to how format version 1 read every table.
        """
        default_format = {"header": settings["header"]}
        default_rules = {"categorical": columns_in(settings.get("categorical")), "ignore_case": True}
        file_format = FileFormat(**record.get("file", default_format))
        return cls(
            inputs=[Input(**stored) for stored in record["folds"][fold]],
            scaler=scaler,
            columns=record["columns"],
            targets=columns_in(settings["target"]),
            has_names=record["has_names"],
            separator=record.get("separator", ""),
            decimal=record["decimal"],
            file_format=file_format._replace(skip_rows=tuple(file_format.skip_rows)),
            rules=ValueRules(**record.get("values", default_rules)),
            groups_repeats=record.get("groups_repeats", False),
        )

    @property
    def used_inputs(self) -> list[Input]:
        """The inputs that give the network at least one feature."""
        return [fitted for fitted in self.inputs if fitted.width]

    def read_rows(self, X: Any, settings: Settings | None = None) -> Sheet:
        """Reads raw rows, and gives their columns the names that they had in training.

        `settings` replace the guesses about a file.
        """
        if isinstance(X, Sheet):
            return X
        if not isinstance(X, str | os.PathLike):
            sheet = self._match_columns(from_memory(X, "X"), is_frame=isinstance(X, pd.DataFrame))
            return self._apply_rules(sheet, {})
        settings = settings or {}

        def read(file_format: FileFormat) -> Sheet:
            sheet = self._match_columns(self._read_file(X, file_format), is_frame=False)
            sheet = self._apply_rules(sheet, settings)
            self._read_columns(sheet)  # this refuses a file that was read in the wrong format
            return sheet

        if settings.keys() & FileFormat._fields:
            return read(FileFormat.of({"header": self.file_format.header, **settings}))
        return read_in_any_format(self.file_format, read)

    def transform(self, sheet: Sheet) -> np.ndarray:
        """Encodes and scales rows into the network's inputs."""
        scaled = np.empty((len(self.scaler.center), len(sheet)), np.float32)
        for index, values in enumerate(features(self.inputs, self._read_columns(sheet))):
            feature_scaler = Scaler(self.scaler.center[index], self.scaler.spread[index])
            scaled[index] = feature_scaler.apply(values)
        return scaled.T

    def _read_columns(self, sheet: Sheet) -> dict[str, Column]:
        """Reads the columns that the network needs."""
        return {fitted.name: read_column(sheet, fitted) for fitted in self.used_inputs}

    def _read_file(self, file: str | os.PathLike[str], file_format: FileFormat) -> Sheet:
        """Reads a file, and decides whether its first row is a header.

        After training on arrays, a first row of numbers is data, unless it counts the columns from 0.
        """
        path = locate(file)
        name = os.fspath(file)
        sheet = read_file(path, name, file_format)
        header_may_be_data = sheet.separator and all(map(is_number, sheet.names)) and not self.has_names
        if not (file_format.header and header_may_be_data):
            return sheet
        counts_columns = sheet.names == [str(index) for index in range(len(sheet.names))]
        if not counts_columns:
            return read_file(path, name, file_format._replace(header=False))
        if len(sheet.names) <= _MAX_AMBIGUOUS_COLUMNS:
            raise sheet.error("its first row may be data or names. Begin it with names that are no numbers.")
        return sheet

    def _match_columns(self, sheet: Sheet, *, is_frame: bool) -> Sheet:
        """Matches columns to those of training: by name where that is possible, and otherwise by position."""
        has_all_names = {fitted.name for fitted in self.used_inputs} <= set(sheet.names)
        if sheet.has_names:
            by_name = self.has_names or has_all_names
        else:  # a DataFrame's numbered columns can be the names that training had
            by_name = self.has_names and has_all_names and is_frame
        return sheet if by_name else self._name_by_position(sheet)

    def _name_by_position(self, sheet: Sheet) -> Sheet:
        """Names the columns after the first layout of the training table that has as many."""
        non_targets = [name for name in self.columns if name not in self.targets]
        layouts = [non_targets, [fitted.name for fitted in self.inputs]]
        # A table without names may come again whole. Beside one with names, that width would be a mistake.
        if not self.has_names:
            layouts.append(self.columns)
        kept = [
            position
            for position, name in enumerate(sheet.names)
            if not (name in sheet.index or may_be_index(name))
        ]
        for names in layouts:
            if len(names) == len(kept):
                return replace(sheet, names=names, columns=[sheet.columns[position] for position in kept])
        order = f", in the order {listed(non_targets)}" if self.has_names else ""
        raise sheet.error(
            f"expected the shape (rows, {len(non_targets)}){order}, not {len(sheet), len(kept)}."
        )

    def _apply_rules(self, sheet: Sheet, settings: Settings) -> Sheet:
        """Has the sheet read its values by the rules of training, and by any that `settings` add."""
        given = ValueRules.of(settings)
        rules = self.rules._replace(
            missing=(*self.rules.missing, *given.missing),
            numeric=(*self.rules.numeric, *given.numeric),
        )
        if given.decimal:
            return with_rules(sheet, rules._replace(decimal=given.decimal))
        numeric_columns = [fitted.name for fitted in self.used_inputs if not fitted.is_text]
        return with_training_rules(sheet, rules, numeric_columns, self.separator, self.decimal)


def read_column(sheet: Sheet, fitted: Input) -> Column:
    """Reads the column of an input as it was read in training."""
    name = sheet.find(fitted.name, "the network needs an input")
    if fitted.is_text:
        return labels_like(sheet, name, fitted.categories, fitted.spellings, fitted.apart)
    column = numbers(sheet, name)
    if np.isnan(fitted.median) and column.is_missing.any():
        raise sheet.error_at(name, column.is_missing.argmax(), "is missing, and this task has no stand-in.")
    return column
