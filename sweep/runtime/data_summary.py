"""A summary in words of how a grid's tables were read, for the user to check before anything trains."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from sweep._util.text import ROWS, counted, first_few, label, listed
from sweep.data.tables.encoding import Column
from sweep.data.tables.labels import Labels
from sweep.data.tables.leaks import leaking_inputs, n_copied_test_rows
from sweep.data.tables.numbers import Numbers
from sweep.data.tables.strays import stray_rows
from sweep.data.tables.table import Table
from sweep.data.tables.threads import map_columns
from sweep.data.tasks.generated import Generated
from sweep.data.tasks.table import TableData, has_clipped_targets
from sweep.grid import Grid

# How many of each are shown.
_MAX_NAMES = 4
_MAX_TABLES = 12
_MAX_SPLITS = 4

# What happens to outliers.
_OUTLIERS_KEPT = "If they stand for gaps, list them in `missing`."
_OUTLIERS_AS_MISSING = 'They are treated like gaps, unless scale = "standard".'
_OUTLIERS_CLIPPED = f'Except in test rows they are clipped, unless scale = "standard". {_OUTLIERS_KEPT}'


def summarize_data(grid: Grid) -> Iterator[str]:
    """Yields the lines that describe a grid's tables and plug-in tasks. Each ends in a newline."""
    uses_by_table = _uses_by_table(grid)
    for table, uses in list(uses_by_table.items())[:_MAX_TABLES]:
        yield from describe_table(table)
        splits = list(dict.fromkeys(map(_describe_split, uses)))
        for split in splits[:_MAX_SPLITS]:
            yield summary_line("Split", split)
        if len(splits) > _MAX_SPLITS:
            yield summary_line("", f"and {len(splits) - _MAX_SPLITS:,} more")
        for warning in table_warnings(table, uses):
            yield summary_line("Warning", warning)
    if len(uses_by_table) > _MAX_TABLES:
        yield f"And {counted(len(uses_by_table) - _MAX_TABLES, 'more table')}.\n"

    tasks = (data for data in grid.data if isinstance(data, Generated) and data.plugin)
    task_lines = list(dict.fromkeys(map(_describe_task, tasks)))
    yield from task_lines[:_MAX_TABLES]
    if grid.n_merged:
        yield f"Merged: {counted(grid.n_merged, 'cell')} whose files or functions differ only in name.\n"


def data_warnings(grid: Grid) -> Iterator[str]:
    """Yields the warnings about a grid's tables, each with its table's name."""
    for table, uses in list(_uses_by_table(grid).items())[:_MAX_TABLES]:
        for warning in table_warnings(table, uses):
            yield f"{label(table.name)}: {warning}"


def table_warnings(table: Table, uses: Sequence[TableData] = ()) -> Iterator[str]:
    """Yields a sentence for each thing in a table that may spoil a score."""
    leaking = [label(name) for name in leaking_inputs(table)]
    if leaking:
        yield (
            f"{first_few(leaking)} can give the target alone, which often is a leak. "
            "Put what is not known before the target in `drop`."
        )
    for test in dict.fromkeys(data.test for data in uses if data.test):
        n_copied = n_copied_test_rows(table, test)
        if n_copied:
            yield (
                f"{n_copied:,} rows of {label(test.name)} are in this table too, which flatters test scores."
            )

    is_robust = all(data.settings["scale"] == "robust" for data in uses)
    in_inputs = _describe_outliers(table, table.used)
    if in_inputs:
        yield f"{in_inputs} {_OUTLIERS_AS_MISSING if is_robust else _OUTLIERS_KEPT}"
    in_targets = _describe_outliers(table, table.targets)
    if in_targets:
        are_clipped = is_robust and has_clipped_targets(table)
        yield f"{in_targets} {_OUTLIERS_CLIPPED if are_clipped else _OUTLIERS_KEPT}"


def describe_table(table: Table) -> Iterator[str]:
    """Yields the lines on a table's rows, inputs, missing values and target."""
    yield f"{label(table.name)}: {_describe_rows(table)}\n"
    if table.remark:
        yield summary_line("Read as", table.remark)
    used = table.used
    yield summary_line("Inputs", _describe_inputs(used))
    unused = [name for name in table.inputs if name not in used]
    if unused:
        n_unused = counted(len(unused), "constant or empty column")
        yield summary_line("Left out", f"{n_unused} ({_comma_list(unused)})")
    yield summary_line("Missing", _describe_missing(used))
    if table.copies is not None:
        n_distinct = int(table.copies.max()) + 1
        repeats = counted(len(table) - n_distinct, "row")
        yield summary_line(
            "Repeats", f"{repeats} repeat earlier ones; copies stay in one split unless group_repeats = false"
        )
    yield summary_line("Target", _describe_target(table))


def summary_line(heading: str, text: str) -> str:
    """Formats one indented line of a table's description."""
    return f"  {heading:<10}{text}\n"


def _uses_by_table(grid: Grid) -> dict[Table, list[TableData]]:
    """Groups a grid's data sets by the table that they split and scale."""
    uses = defaultdict[Table, list[TableData]](list)
    for data in grid.data:
        if isinstance(data, TableData):
            uses[data.table].append(data)
    return uses


def _describe_outliers(table: Table, columns: dict[str, Column]) -> str:
    """Names the first outlier of each column in a sentence, or returns "" if there are none."""
    numbers = {name: column.values for name, column in columns.items() if isinstance(column, Numbers)}
    outlier_rows = map_columns(stray_rows, numbers.values(), len(table))
    examples = []
    for name, rows in zip(numbers, outlier_rows, strict=True):
        if len(rows) == 0:
            continue
        first = rows[0]
        more = f" (and {counted(len(rows) - 1, 'more row')})" if len(rows) > 1 else ""
        examples.append(
            f"{label(name)} = {numbers[name][first]:.10g} in row {table.row_numbers[first]}{more}"
        )
    return f"Far from all other values: {first_few(examples)}." if examples else ""


def _describe_rows(table: Table) -> str:
    left_out = f", after leaving out {table.n_left_out:,} without a target" if table.n_left_out else ""
    return counted(len(table), "row") + left_out


def _describe_inputs(columns: dict[str, Column]) -> str:
    numeric = [name for name, column in columns.items() if isinstance(column, Numbers)]
    n_categories = {name: len(column.keys) for name, column in columns.items() if isinstance(column, Labels)}
    kinds = []
    if numeric:
        kinds.append(f"{counted(len(numeric), 'number column')} ({_comma_list(numeric)})")
    if n_categories:
        n_columns = counted(len(n_categories), "column")
        kinds.append(f"{n_columns} of categories ({_count_list(n_categories.items())})")
    return "; ".join(kinds)


def _describe_missing(columns: dict[str, Column]) -> str:
    counts = {name: int(column.is_missing.sum()) for name, column in columns.items()}
    counts = {name: count for name, count in counts.items() if count}
    if not counts:
        return "none"
    return f"{counted(sum(counts.values()), 'cell')} ({_count_list(counts.items())})"


def _describe_target(table: Table) -> str:
    if table.labels:
        names = _comma_list(list(table.targets))
        counts = _count_list(zip(table.classes, np.bincount(table.labels.codes), strict=True))
        return f"{names}, classification into {len(table.classes):,} classes ({counts})"
    ranges = [
        f"{name} from {column.values.min():.4g} to {column.values.max():.4g}"
        for name, column in table.targets.items()
        if isinstance(column, Numbers)
    ]
    return f"{_comma_list(ranges)}, regression"


def _describe_split(data: TableData) -> str:
    text = f"{listed(_split_sizes(data))} rows; {', '.join(_split_method(data))}"
    if data.rare_classes:
        text += f"; too rare to score, so only trained on: {_comma_list(data.rare_classes)}"
    return text


def _split_sizes(data: TableData) -> Iterator[str]:
    """Yields each split's size, as "24 test", or as "62 to 63 training" where folds differ."""
    for split, _ in data.shapes[0].splits:
        counts = [dict(shape.splits)[split] for shape in data.shapes]
        fewest, most = min(counts), max(counts)
        size = f"{most:,}" if fewest == most else f"{fewest:,} to {most:,}"
        yield f"{size} {ROWS[split].removesuffix(' rows')}"


def _split_method(data: TableData) -> Iterator[str]:
    """Yields the phrases that say how rows are assigned to splits."""
    settings = data.settings
    if settings["split"] == "ordered":
        yield "in order"
    elif data.classes:
        yield "stratified"
    else:
        yield "at random"
    groups = data.table.groups
    if groups:
        n_groups = sum(map(bool, groups.keys))
        yield f"{n_groups:,} groups of {label(settings['group'])} kept whole"
        if groups.is_missing.any():
            yield f"{counted(int(groups.is_missing.sum()), 'row')} without a group taken singly"
    if "folds" in settings:
        yield f"{settings['folds']:,} folds"
    if data.test:
        yield f"tested on {label(data.test.name)} ({_describe_rows(data.test)})"


def _describe_task(data: Generated) -> str:
    problem = f"{len(data.classes):,} classes" if data.classes else "regression"
    return f"{data.settings['task']}: {counted(data.shape.n_inputs, 'input')}, {problem}\n"


def _comma_list(items: Sequence[object]) -> str:
    """Lists the first items, as in "a, b, c, d, 7 more". Unlike a list in a sentence, it has no "and"."""
    words = [label(item) for item in items[:_MAX_NAMES]]
    if len(items) > _MAX_NAMES:
        words.append(f"{len(items) - _MAX_NAMES:,} more")
    return ", ".join(words)


def _count_list(counts: Iterable[tuple[object, int]]) -> str:
    return _comma_list([f"{name}: {count:,}" for name, count in counts])
