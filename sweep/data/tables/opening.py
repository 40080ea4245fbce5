"""Whatever a grid's `data` or a model's `X` names, as a sheet."""

from collections.abc import Callable
from typing import Any

from sweep._util.locations import Location
from sweep.data.tables.files import read_file
from sweep.data.tables.frames import from_memory, from_pair
from sweep.data.tables.reading import FileFormat
from sweep.data.tables.sheet import Sheet
from sweep.errors import InputError


def open_sheet(data: Any, name: str, form: FileFormat, targets: tuple[str, ...]) -> Sheet:
    """Opens a file, a table in memory, or `(X, y)`, whose y takes the names `targets`."""
    if isinstance(data, Location):
        return read_file(data, name, form)
    return from_pair(data, name, targets) if isinstance(data, tuple) else from_memory(data, name)


def in_any_format[Result](form: FileFormat, read: Callable[[FileFormat], Result]) -> Result:
    """Reads more rows for a table that had this format, in the first format in which `read` accepts them."""
    errors: dict[FileFormat, InputError] = {}
    for other in form.for_other_files():
        try:
            return read(other)
        except InputError as error:
            errors[other] = error
    raise errors[FileFormat(form.header)]
