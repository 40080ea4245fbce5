"""A table's inputs, and one refusal for all the columns that cannot be inputs as they are."""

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
from sweep.data.tables.values import UnfitColumn
from sweep.settings.values import shown

# Each category takes a float32 in every row. Columns of over 100 may take 4 GB between them.
MANY_CATEGORIES, MAX_ONE_HOT_CELLS = 100, 10**9

_MOST_NAMED = 3


def read_inputs(sheet: Sheet, names: Sequence[str], dropped: Sequence[str]) -> dict[str, Column]:
    def read(name: str) -> Column | UnfitColumn | None:
        try:
            return input_column(sheet, name)
        except UnfitColumn as fault:
            return fault

    inputs, unfit, mixed = dict[str, Column](), list[UnfitColumn](), list[UnfitColumn]()
    for name, found in zip(names, map_columns(read, names, len(sheet)), strict=True):
        if isinstance(found, UnfitColumn):
            (mixed if isinstance(found, FewMixedValues) else unfit).append(found)
        elif found:
            inputs[name] = found
    unfit += _too_wide(sheet, inputs)
    if not mixed and all(column.is_constant for column in inputs.values()):
        counters = [fault.column for fault in unfit if isinstance(fault, RowCounter)]
        if not counters:
            raise sheet.error(_none_left(inputs, unfit, dropped))
        inputs |= {name: numbers(sheet, name) for name in counters}  # they are all there is to learn from
        inputs = {name: inputs[name] for name in names if name in inputs}
        unfit = [fault for fault in unfit if fault.column not in counters]
    if unfit or mixed:
        decisions = [
            *(Decision("drop", [fault.column], _reason(fault)) for fault in unfit),
            *(
                Decision("categorical", [fault.column], f"{label(fault.column)} has a few numbers and words")
                for fault in mixed
            ),
        ]
        message = _to_drop(unfit, dropped) if unfit else _to_declare(mixed)
        raise AmbiguousTable(f"{sheet.name}: {message}", *decisions)
    return inputs


def n_one_hot_cells(column: Column) -> int:
    """Counts the values that a column of many categories takes. Other columns count as none."""
    if isinstance(column, Labels) and len(column.keys) > MANY_CATEGORIES:
        return len(column.keys) * len(column.codes)
    return 0


def _too_wide(sheet: Sheet, inputs: dict[str, Column]) -> Iterator[UnfitColumn]:
    """Yields the columns with the most categories, without which the others are within the limit."""
    sizes = {name: n_one_hot_cells(column) for name, column in inputs.items()}
    total = sum(sizes.values())
    memory = f"such columns would take {4e-9 * total:,.1f} GB, over the limit of {4e-9 * MAX_ONE_HOT_CELLS:g}"
    for name, size in Counter(sizes).most_common():
        if total > MAX_ONE_HOT_CELLS:
            total -= size
            counts = f"{size // len(sheet):,} categories in {len(sheet):,} rows"
            yield UnfitColumn(sheet, name, f"has {counts}: {memory}", "merge its rare categories")


def _reason(fault: UnfitColumn) -> str:
    other_fix = f" (to keep it, {fault.other_fix})" if fault.other_fix else ""
    return f"{label(fault.column)} {fault.reason}{other_fix}"


def _faults(unfit: list[UnfitColumn]) -> str:
    sentences = []
    for fault in unfit[:_MOST_NAMED]:
        sentences.append(f"{shown(fault.column)} {fault.reason}.")
        if fault.other_fix:
            sentences.append(f"To keep it, {fault.other_fix}.")
    if len(unfit) > _MOST_NAMED:
        sentences.append(f"{len(unfit) - _MOST_NAMED:,} more cannot be inputs either.")
    return " ".join(sentences)


def _to_drop(unfit: list[UnfitColumn], dropped: Sequence[str]) -> str:
    names = json.dumps([*dropped, *(fault.column for fault in unfit)], ensure_ascii=False)
    return f"{_faults(unfit)} {'Otherwise set' if unfit[-1].other_fix else 'Set'} drop = {names}."


def _to_declare(mixed: list[UnfitColumn]) -> str:
    first, others = mixed[0], [shown(fault.column) for fault in mixed[1:]]
    message = (
        f"{shown(first.column)} {first.reason}. List it in `categorical` or `drop`, or {first.other_fix}."
    )
    return f"{message} The same goes for {listed(others)}." if others else message


def _none_left(inputs: dict[str, Column], unfit: list[UnfitColumn], dropped: Sequence[str]) -> str:
    sentences = ["no column is left to learn from.", _faults(unfit)]
    for names, state in [(dropped, "Dropped"), ([*inputs], "Constant or empty")]:
        if names:
            sentences.append(f"{state}: {first_few([*map(shown, names)])}.")
    return " ".join(filter(None, sentences))
