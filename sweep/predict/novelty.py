"""Describes what new rows have that training rows lacked: missing values, categories and extreme values."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sweep._util.text import counted, first_few, label
from sweep.data.tables.encoding import Input
from sweep.data.tables.labels import Labels
from sweep.data.tables.sheet import Sheet
from sweep.data.tables.strays import is_outside
from sweep.predict.preprocessing import Preprocessing, read_column


class Novelty(NamedTuple):
    """Sentences for the user."""

    notes: list[str]  # on missing values, which are to be expected
    warnings: list[str]  # on what may be a mistake


def describe_novelty(preprocessings: Sequence[Preprocessing], sheet: Sheet) -> Novelty:
    """Describes the values in these rows that are new to all of these preprocessings."""
    novelty = Novelty(notes=[], warnings=[])
    missing = []
    unseen = []
    out_of_range = []
    is_row_out_of_range = np.zeros(len(sheet), bool)
    for fitted in _merge_inputs(preprocessings):
        column = read_column(sheet, fitted)
        name = label(fitted.name)
        if isinstance(column, Labels):
            n_unseen = int((column.codes_in(fitted.categories) < 0).sum())
            if n_unseen:
                unseen.append(f"{counted(n_unseen, 'cell')} of {name}")
            if column.lost_gaps:
                novelty.warnings.append(column.lost_gaps)
            continue
        n_missing = int(column.is_missing.sum())
        if n_missing:
            missing.append(f"{counted(n_missing, 'cell')} of {name}")
        is_out_of_range = is_outside(column.values, fitted.bounds)
        if is_out_of_range.any():
            is_row_out_of_range |= is_out_of_range
            first = is_out_of_range.argmax()
            out_of_range.append(f"{name} = {column.values[first]:g} in row {sheet.row_numbers[first]}")

    if missing:
        novelty.notes.append(f"The training rows' median stands in for {first_few(missing)}.")
    if unseen:
        novelty.warnings.append(f"Training never saw the category in {first_few(unseen)}.")
    if out_of_range:
        rows = counted(int(is_row_out_of_range.sum()), "row")
        novelty.warnings.append(
            f"Out of the training range in {rows}: {first_few(out_of_range)}. "
            "Such a value is clipped, or counts as a gap if it is far out."
        )
    return novelty


def _merge_inputs(preprocessings: Sequence[Preprocessing]) -> list[Input]:
    """Returns one input for each column that any of these preprocessings uses."""
    by_name: defaultdict[str, list[Input]] = defaultdict(list)
    for preprocessing in preprocessings:
        for fitted in preprocessing.used_inputs:
            by_name[fitted.name].append(fitted)
    return [_merge(inputs) for inputs in by_name.values()]


def _merge(inputs: list[Input]) -> Input:
    """Merges the inputs of one column into one, with all their categories and their widest bounds."""
    spellings: dict[str, str] = {}
    ends: list[float] = []
    for fitted in inputs:
        spellings.update(zip(fitted.categories, fitted.spellings, strict=True))
        ends += fitted.bounds
    bounds = (min(ends), max(ends)) if ends else ()
    return inputs[0]._replace(categories=list(spellings), spellings=list(spellings.values()), bounds=bounds)
