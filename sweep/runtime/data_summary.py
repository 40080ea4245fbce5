"""What was understood of a grid's tables, in words, to be checked before anything trains."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from sweep._util.text import ROWS, counted, first_few, label, listed
from sweep.data.tables.encoding import Column
from sweep.data.tables.labels import Labels
from sweep.data.tables.leaks import gives_target, n_copied_test_rows
from sweep.data.tables.numbers import Numbers
from sweep.data.tables.strays import stray_rows
from sweep.data.tables.table import Table
from sweep.data.tables.threads import map_columns
from sweep.data.tasks.generated import Generated
from sweep.data.tasks.table import TableData, has_clipped_targets
from sweep.grid import Grid

_MOST_NAMES, _MOST_TABLES, _MOST_SPLITS = 4, 12, 4
_KEPT_STRAYS = "If they stand for gaps, list them in `missing`."
_STRAY_INPUTS = 'They are treated like gaps, unless scale = "standard".'
_STRAY_TARGETS = f'Except in test rows they are clipped, unless scale = "standard". {_KEPT_STRAYS}'


def understood(grid: Grid) -> Iterator[str]:
    """Lines, each with its end."""
    uses = _uses(grid)
    for table, some in [*uses.items()][:_MOST_TABLES]:
        yield from describe(table)
        splits = [*dict.fromkeys(map(_split, some))]
        yield from (line("Split", text) for text in splits[:_MOST_SPLITS])
        if len(splits) > _MOST_SPLITS:
            yield line("", f"and {len(splits) - _MOST_SPLITS:,} more")
        yield from (line("Warning", text) for text in cautions(table, some))
    if len(uses) > _MOST_TABLES:
        yield f"And {counted(len(uses) - _MOST_TABLES, 'more table')}.\n"
    tasks = dict.fromkeys(_task(each) for each in grid.data if isinstance(each, Generated) and each.plugin)
    yield from [*tasks][:_MOST_TABLES]
    if grid.n_merged:
        yield f"Merged: {counted(grid.n_merged, 'cell')} whose files or functions differ only in name.\n"


def cautions_of(grid: Grid) -> Iterator[str]:
    """Yields the warnings about a grid's tables, each with its table's name."""
    for table, some in [*_uses(grid).items()][:_MOST_TABLES]:
        yield from (f"{label(table.name)}: {text}" for text in cautions(table, some))


def cautions(table: Table, uses: Sequence[TableData] = ()) -> Iterator[str]:
    """Yields a sentence for each thing in a table that may spoil a score."""
    if names := gives_target(table):
        yield (
            f"{first_few([*map(label, names)])} can give the target alone, which often is a leak. "
            "Put what is not known before the target in `drop`."
        )
    tests = [*dict.fromkeys(data.test for data in uses if data.test)]
    for test in tests:
        if count := n_copied_test_rows(table, test):
            yield f"{count:,} rows of {label(test.name)} are in this table too, which flatters test scores."
    is_robust = all(data.settings["scale"] == "robust" for data in uses)
    if strays := _strays(table, table.used):
        yield f"{strays} {_STRAY_INPUTS if is_robust else _KEPT_STRAYS}"
    if strays := _strays(table, table.targets):
        yield f"{strays} {_STRAY_TARGETS if is_robust and has_clipped_targets(table) else _KEPT_STRAYS}"


def _uses(grid: Grid) -> dict[Table, list[TableData]]:
    uses = defaultdict[Table, list[TableData]](list)
    for data in grid.data:
        if isinstance(data, TableData):
            uses[data.table].append(data)
    return uses


def _strays(table: Table, columns: dict[str, Column]) -> str:
    """Names the first stray of each of these columns, in a sentence if there are any."""
    numbers = {name: column.values for name, column in columns.items() if isinstance(column, Numbers)}
    cells = []
    for name, rows in zip(numbers, map_columns(stray_rows, numbers.values(), len(table)), strict=True):
        if len(rows):
            more = f" (and {counted(len(rows) - 1, 'more row')})" if len(rows) > 1 else ""
            cells.append(
                f"{label(name)} = {numbers[name][rows[0]]:.10g} in row {table.row_numbers[rows[0]]}{more}"
            )
    return f"Far from all other values: {first_few(cells)}." if cells else ""


def describe(table: Table) -> Iterator[str]:
    yield f"{label(table.name)}: {_rows(table)}\n"
    if table.remark:
        yield line("Read as", table.remark)
    used = table.used
    numbers = [name for name, column in used.items() if isinstance(column, Numbers)]
    texts = {name: len(column.keys) for name, column in used.items() if isinstance(column, Labels)}
    kinds = [f"{counted(len(numbers), 'number column')} ({_some(numbers)})"] * bool(numbers)
    if texts:
        kinds.append(f"{counted(len(texts), 'column')} of categories ({_tally(texts.items())})")
    yield line("Inputs", "; ".join(kinds))
    if idle := [name for name in table.inputs if name not in used]:
        yield line("Left out", f"{counted(len(idle), 'constant or empty column')} ({_some(idle)})")
    missing = {name: count for name, column in used.items() if (count := int(column.is_missing.sum()))}
    gaps = f"{counted(sum(missing.values()), 'cell')} ({_tally(missing.items())})"
    yield line("Missing", gaps if missing else "none")
    if table.copies is not None:
        repeats = counted(len(table) - int(table.copies.max()) - 1, "row")
        yield line(
            "Repeats", f"{repeats} repeat earlier ones; copies stay in one split unless group_repeats = false"
        )
    yield line("Target", _target(table))


def line(heading: str, text: str) -> str:
    """Gives a line of a table's description."""
    return f"  {heading:<10}{text}\n"


def _some(names: Sequence[object]) -> str:
    more = [f"{len(names) - _MOST_NAMES:,} more"] * (len(names) > _MOST_NAMES)
    return ", ".join([*map(label, names[:_MOST_NAMES]), *more])


def _tally(counts: Iterable[tuple[object, int]]) -> str:
    return _some([f"{name}: {count:,}" for name, count in counts])


def _rows(table: Table) -> str:
    left_out = f", after leaving out {table.n_left_out:,} without a target" if table.n_left_out else ""
    return counted(len(table), "row") + left_out


def _target(table: Table) -> str:
    if table.labels:
        counts = _tally(zip(table.classes, np.bincount(table.labels.codes), strict=True))
        return f"{_some([*table.targets])}, classification into {len(table.classes):,} classes ({counts})"
    columns = ((name, column.values) for name, column in table.targets.items() if isinstance(column, Numbers))
    ranges = [f"{name} from {values.min():.4g} to {values.max():.4g}" for name, values in columns]
    return f"{_some(ranges)}, regression"


def _split(data: TableData) -> str:
    settings, sizes = data.settings, []
    for split, _ in data.shapes[0].splits:
        counts = [dict(shape.splits)[split] for shape in data.shapes]
        sizes.append(
            " to ".join(f"{n:,}" for n in sorted({min(counts), max(counts)}))
            + f" {ROWS[split].removesuffix(' rows')}"
        )
    how = ["in order" if settings["split"] == "ordered" else "stratified" if data.classes else "at random"]
    groups = data.table.groups
    if groups:
        how.append(f"{sum(map(bool, groups.keys)):,} groups of {label(settings['group'])} kept whole")
        if groups.is_missing.any():
            how.append(f"{counted(int(groups.is_missing.sum()), 'row')} without a group taken singly")
    if "folds" in settings:
        how.append(f"{settings['folds']:,} folds")
    if data.test:
        how.append(f"tested on {label(data.test.name)} ({_rows(data.test)})")
    rare = f"; too rare to score, so only trained on: {_some(data.rare_classes)}" if data.rare_classes else ""
    return f"{listed(sizes)} rows; {', '.join(how)}{rare}"


def _task(data: Generated) -> str:
    shape, kind = data.shape, f"{len(data.classes):,} classes" if data.classes else "regression"
    return f"{data.settings['task']}: {counted(shape.n_inputs, 'input')}, {kind}\n"
