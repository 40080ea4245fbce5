"""Reads `test_data`: test rows that come apart from their table."""

from dataclasses import replace

from sweep.data.tables.encoding import Column
from sweep.data.tables.labels import Labels, labels_like
from sweep.data.tables.numbers import Numbers, numbers, with_training_rules
from sweep.data.tables.sheet import Sheet
from sweep.data.tables.table import Table, rows_with_targets
from sweep.data.tables.totals import require_no_sums, require_no_total_label


def read_test_table(sheet: Sheet, table: Table) -> Table:
    """Reads test rows for a table. They have no say in what its columns and classes are."""
    n_all_rows = len(sheet)
    numeric = [name for name, column in (table.used | table.targets).items() if isinstance(column, Numbers)]
    sheet = with_training_rules(sheet, table.roles.rules, numeric, table.separator, table.decimal)
    sheet = rows_with_targets(sheet, [sheet.find(name, "target") for name in table.targets])

    inputs = _read_like(sheet, table.used, f"an input of {table.name}")
    targets = _read_like(sheet, table.targets, "target")
    if table.roles.check_totals:
        require_no_total_label(sheet)
        require_no_sums(sheet, inputs | targets)
    _require_known_classes(sheet, targets, table)
    return replace(
        table,
        name=sheet.name,
        remark=sheet.remark,
        row_numbers=sheet.row_numbers,
        n_left_out=n_all_rows - len(sheet),
        inputs=inputs,
        targets=targets,
        groups=_read_new_groups(sheet, table),
        copies=None,
    )


def _read_like(sheet: Sheet, known: dict[str, Column], purpose: str) -> dict[str, Column]:
    """Reads each known column from the sheet, as the same kind and by the same labels."""
    columns: dict[str, Column] = {}
    for name, original in known.items():
        own_name = sheet.find(name, purpose)
        if isinstance(original, Labels):
            columns[name] = labels_like(sheet, own_name, original.keys, original.spellings, original.apart)
        else:
            columns[name] = numbers(sheet, own_name)
    return columns


def _require_known_classes(sheet: Sheet, targets: dict[str, Column], table: Table) -> None:
    name, column = next(iter(targets.items()))
    if not (isinstance(column, Labels) and table.labels):
        return
    is_new = column.codes_in(table.labels.keys) < 0
    if is_new.any():
        fix = f"is a class that {table.name} lacks, so no network could learn it. Correct or remove the row."
        raise sheet.error_at(sheet.find(name, "target"), is_new.argmax(), fix)


def _read_new_groups(sheet: Sheet, table: Table) -> Labels | None:
    """Reads the test rows' groups, if they have any, and refuses one that the table has too."""
    known = table.groups
    if not (known and table.roles.group and sheet.has(table.roles.group)):
        return None
    name = sheet.find(table.roles.group, "group")
    groups = labels_like(sheet, name, known.keys, known.spellings, known.apart)
    is_shared = (groups.codes_in(known.keys) >= 0) & ~groups.is_missing
    if is_shared.any():
        fix = f"is a group in {table.name} too, but a group must stay in one split. Remove it from one."
        raise sheet.error_at(name, is_shared.argmax(), fix)
    return groups
