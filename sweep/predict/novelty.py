"""What new rows have that the training rows lacked: gaps, other categories, and values out of range."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sweep._util.text import counted, first_few, label
from sweep.data.tables.encoding import Input
from sweep.data.tables.labels import Labels
from sweep.data.tables.sheet import Sheet
from sweep.data.tables.strays import is_outside
from sweep.predict.preprocessing import Preprocessing, column_for


class Novelty(NamedTuple):
    """Sentences for the user. Gaps are to be expected, and the rest may be mistakes."""

    gaps: list[str]
    warnings: list[str]


def novelty(preprocessings: Sequence[Preprocessing], sheet: Sheet) -> Novelty:
    """Counts the cells that are new to all of these preprocessings."""
    gaps, unseen, far = list[str](), list[str](), list[str]()
    is_far_row, warnings = np.zeros(len(sheet), bool), list[str]()
    for wanted in _widest(preprocessings):
        column, name = column_for(sheet, wanted), label(wanted.name)
        if isinstance(column, Labels):
            if count := int((column.codes_in(wanted.categories) < 0).sum()):
                unseen.append(f"{counted(count, 'cell')} of {name}")
            warnings += [column.lost_gaps] if column.lost_gaps else []
            continue
        if count := int(column.is_missing.sum()):
            gaps.append(f"{counted(count, 'cell')} of {name}")
        if (is_far := is_outside(column.values, wanted.bounds)).any():
            row, is_far_row = is_far.argmax(), is_far_row | is_far
            far.append(f"{name} = {column.values[row]:g} in row {sheet.row_numbers[row]}")
    if unseen:
        warnings.append(f"Training never saw the category in {first_few(unseen)}.")
    if far:
        rows = counted(int(is_far_row.sum()), "row")
        warnings.append(
            f"Out of the training range in {rows}: {first_few(far)}. "
            "Such a value is clipped, or counts as a gap if it is far out."
        )
    return Novelty([f"The training rows' median stands in for {first_few(gaps)}."] if gaps else [], warnings)


def _widest(preprocessings: Sequence[Preprocessing]) -> list[Input]:
    """Merges each column's inputs into one, with all their categories and their widest bounds."""
    by_name = defaultdict[str, list[Input]](list)
    for fitted in (
        fitted for preprocessing in preprocessings for fitted in preprocessing.inputs if fitted.width
    ):
        by_name[fitted.name].append(fitted)
    merged = []
    for inputs in by_name.values():
        spelt = dict(pair for each in inputs for pair in zip(each.categories, each.spellings, strict=True))
        ends = [end for each in inputs for end in each.bounds]
        bounds = (min(ends), max(ends)) if ends else ()
        merged.append(inputs[0]._replace(categories=[*spelt], spellings=[*spelt.values()], bounds=bounds))
    return merged
