"""Reads a table's input columns, and reports all the unusable ones in a single error."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence

from sweep._util.text import first_few, label, listed
from sweep.data.tables.ambiguity import AmbiguousTable, Decision
from sweep.data.tables.encoding import Column
from sweep.data.tables.kinds import FewMixedValues, RowCounter, input_column
from sweep.data.tables.labels import Labels
from sweep.data.tables.numbers import numbers
from sweep.data.tables.sheet import Sheet
from sweep.data.tables.threads import map_columns
from sweep.data.tables.values import UnusableColumn
from sweep.settings.values import format_value

# Each category takes a float32 in every row. Columns of over 100 may take 4 GB between them.
MANY_CATEGORIES = 100
MAX_ONE_HOT_VALUES = 10**9

_GB_PER_VALUE = 4e-9
_MAX_NAMED_COLUMNS = 3  # in one message


def read_inputs(sheet: Sheet, names: Sequence[str], dropped: Sequence[str]) -> dict[str, Column]:
    """Reads these columns as numbers or labels. Messages mention `dropped`, the columns already left out."""

    def try_to_read(name: str) -> Column | UnusableColumn | None:
        try:
            return input_column(sheet, name)
        except UnusableColumn as error:
            return error

    inputs: dict[str, Column] = {}
    unusable: list[UnusableColumn] = []
    mixed: list[UnusableColumn] = []
    for name, result in zip(names, map_columns(try_to_read, names, len(sheet)), strict=True):
        if isinstance(result, FewMixedValues):
            mixed.append(result)
        elif isinstance(result, UnusableColumn):
            unusable.append(result)
        elif result is not None:
            inputs[name] = result
    unusable += _oversized_columns(sheet, inputs)

    if not mixed and all(column.is_constant for column in inputs.values()):
        # Row counters are kept if they are all there is to learn from.
        counters = [error.column for error in unusable if isinstance(error, RowCounter)]
        if not counters:
            raise sheet.error(_no_inputs_message(inputs, unusable, dropped))
        inputs |= {name: numbers(sheet, name) for name in counters}
        inputs = {name: inputs[name] for name in names if name in inputs}  # in the table's order
        unusable = [error for error in unusable if error.column not in counters]

    if unusable or mixed:
        message = _drop_message(unusable, dropped) if unusable else _categorical_message(mixed)
        decisions = [*map(_drop_decision, unusable), *map(_categorical_decision, mixed)]
        raise AmbiguousTable(f"{sheet.name}: {message}", *decisions)
    return inputs


def n_one_hot_values(column: Column) -> int:
    """Counts the values in the one-hot encoding of a column of many categories. Others count as 0."""
    if isinstance(column, Labels) and len(column.keys) > MANY_CATEGORIES:
        return len(column.keys) * len(column.codes)
    return 0


def _oversized_columns(sheet: Sheet, inputs: dict[str, Column]) -> Iterator[UnusableColumn]:
    """Yields the columns with the most categories, without which the others are within the memory limit."""
    sizes = {name: n_one_hot_values(column) for name, column in inputs.items()}
    total = sum(sizes.values())
    needed_gb = _GB_PER_VALUE * total
    limit_gb = _GB_PER_VALUE * MAX_ONE_HOT_VALUES
    memory = f"such columns would take {needed_gb:,.1f} GB, over the limit of {limit_gb:g}"
    for name, size in Counter(sizes).most_common():
        if total <= MAX_ONE_HOT_VALUES:
            break
        total -= size
        counts = f"{size // len(sheet):,} categories in {len(sheet):,} rows"
        yield UnusableColumn(sheet, name, f"has {counts}: {memory}", "merge its rare categories")


def _drop_decision(error: UnusableColumn) -> Decision:
    other_fix = f" (to keep it, {error.other_fix})" if error.other_fix else ""
    return Decision("drop", [error.column], f"{label(error.column)} {error.reason}{other_fix}")


def _categorical_decision(error: UnusableColumn) -> Decision:
    return Decision("categorical", [error.column], f"{label(error.column)} has a few numbers and words")


def _describe(unusable: list[UnusableColumn]) -> str:
    """Says what is wrong with the first few columns, and counts the rest."""
    sentences = []
    for error in unusable[:_MAX_NAMED_COLUMNS]:
        sentences.append(f"{format_value(error.column)} {error.reason}.")
        if error.other_fix:
            sentences.append(f"To keep it, {error.other_fix}.")
    if len(unusable) > _MAX_NAMED_COLUMNS:
        sentences.append(f"{len(unusable) - _MAX_NAMED_COLUMNS:,} more cannot be inputs either.")
    return " ".join(sentences)


def _drop_message(unusable: list[UnusableColumn], dropped: Sequence[str]) -> str:
    names = [*dropped, *(error.column for error in unusable)]
    advice = "Otherwise set" if unusable[-1].other_fix else "Set"
    return f"{_describe(unusable)} {advice} drop = {json.dumps(names, ensure_ascii=False)}."


def _categorical_message(mixed: list[UnusableColumn]) -> str:
    first, *others = mixed
    advice = f"List it in `categorical` or `drop`, or {first.other_fix}."
    message = f"{format_value(first.column)} {first.reason}. {advice}"
    if others:
        message += f" The same goes for {listed([format_value(error.column) for error in others])}."
    return message


def _no_inputs_message(
    inputs: dict[str, Column], unusable: list[UnusableColumn], dropped: Sequence[str]
) -> str:
    sentences = ["no column is left to learn from."]
    if unusable:
        sentences.append(_describe(unusable))
    for heading, names in [("Dropped", dropped), ("Constant or empty", list(inputs))]:
        if names:
            sentences.append(f"{heading}: {first_few([format_value(name) for name in names])}.")
    return " ".join(sentences)
