"""Opens whatever a grid's `data` or a model's `X` names, as a sheet."""

from collections.abc import Callable
from typing import Any

from sweep._util.locations import Location
from sweep.data.tables.files import read_file
from sweep.data.tables.frames import from_memory, from_pair
from sweep.data.tables.reading import FileFormat
from sweep.data.tables.sheet import Sheet
from sweep.errors import InputError


def open_sheet(data: Any, name: str, file_format: FileFormat, targets: tuple[str, ...]) -> Sheet:
    """Opens a file, a table in memory, or `(X, y)`, whose y takes the names `targets`."""
    if isinstance(data, Location):
        return read_file(data, name, file_format)
    if isinstance(data, tuple):
        return from_pair(data, name, targets)
    return from_memory(data, name)


def read_in_any_format[Result](file_format: FileFormat, read: Callable[[FileFormat], Result]) -> Result:
    """Reads more rows for a table that had this format, in the first format in which `read` accepts them.

    If there is none, the error raised is that of the default format.
    """
    errors: dict[FileFormat, InputError] = {}
    for candidate in file_format.for_other_files():
        try:
            return read(candidate)
        except InputError as error:
            errors[candidate] = error
    raise errors[FileFormat(file_format.header)]
