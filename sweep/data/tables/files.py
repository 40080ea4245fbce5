"""Reads a text file, a workbook or Parquet as a sheet."""

import bz2
import contextlib
import csv
import gzip
import io
import lzma
import zlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path, PurePath
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from sweep._util.locations import Location, local_copy
from sweep.data.tables.delimited import read_delimited
from sweep.data.tables.frames import from_arrow
from sweep.data.tables.reading import FileFormat
from sweep.data.tables.separators import TextSource
from sweep.data.tables.sheet import Sheet
from sweep.errors import InputError, suggest
from sweep.settings.values import format_value

_PARQUET = (".parquet", ".pq", ".parq")
_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_DECOMPRESS: dict[str, Callable[[bytes], bytes]] = {
    ".gz": gzip.decompress,
    ".bz2": bz2.decompress,
    ".xz": lzma.decompress,
}
_ARCHIVES = (".zip", ".7z", ".tar", ".tgz", ".rar", ".zst", ".lz4")
_UNSUPPORTED = (
    *(".arff", ".json", ".jsonl", ".ndjson", ".xml", ".html", ".numbers", ".feather", ".arrow", ".orc"),
    *(".npy", ".npz", ".mat", ".h5", ".pkl", ".pickle"),
    *(".sav", ".dta", ".sas7bdat", ".rds", ".db", ".sqlite"),
)
_SUPPORTED = "text such as CSV, an Excel workbook or Parquet"
# The encodings to detect, and their names in messages. A free guess among all of them misreads short texts.
_ENCODINGS = {"cp1252": "Windows-1252", "utf_16": "UTF-16", "utf_16_le": "UTF-16", "utf_16_be": "UTF-16"}
_MAX_EXACT_INTEGER = 1e15  # a workbook keeps 15 digits


def read_file(path: Location, name: str, file_format: FileFormat) -> Sheet:
    """Reads a local or remote file in the format that its suffix names. Messages call it `name`."""
    suffix = path.suffix.lower()
    _require_supported_format(PurePath(path.name.lower()), name)
    try:
        if isinstance(path, Path) and path.is_dir() and suffix not in _PARQUET:
            raise InputError(f"{name}: this is a folder. Name a file: {_SUPPORTED}.")
        with local_copy(path) as file, _require_unchanged(file, name):
            if suffix in _PARQUET:
                return from_arrow(_read_parquet(file), name)
            if suffix in _WORKBOOKS:
                return _read_workbook(file, name, file_format)
            if suffix in _DECOMPRESS:
                return _read_text(_DECOMPRESS[suffix](file.read_bytes()), name, file_format)
            return _read_text(file, name, file_format)
    except InputError, MemoryError:
        raise
    except FileNotFoundError:
        raise InputError(f"{name}: there is no such file. It was looked for at {path.resolve()}.") from None
    except (OSError, ValueError, EOFError, csv.Error, zlib.error, lzma.LZMAError, pa.ArrowException) as error:
        raise InputError(f"{name}: cannot read it as a table: {error}") from None


def _require_supported_format(file: PurePath, name: str) -> None:
    is_compressed = file.suffix in _DECOMPRESS
    suffix = PurePath(file.stem).suffix if is_compressed else file.suffix
    if suffix in _ARCHIVES or (is_compressed and suffix in _PARQUET + _WORKBOOKS):
        raise InputError(f"{name}: archives are not read, only text in .gz, .bz2 or .xz. Unpack it.")
    if suffix in _UNSUPPORTED:
        raise InputError(f"{name}: {suffix} files are not read. Save the table as {_SUPPORTED}.")


def _read_text(text: TextSource, name: str, file_format: FileFormat) -> Sheet:
    """Reads delimited text in any encoding.

    UTF-8 is checked as it is split, and needs no copy. Other text is turned into UTF-8 first.
    """
    if file_format.encoding in (None, "utf-8"):
        with contextlib.suppress(UnicodeError):
            return read_delimited(text, name, file_format)
    content = text.read_bytes() if isinstance(text, Path) else text
    encoding = file_format.encoding or _detect_encoding(content)
    try:
        sheet = read_delimited(content.decode(encoding).encode(), name, file_format)
    except UnicodeError:
        tried = file_format.encoding or "UTF-8, UTF-16 or Windows-1252"
        raise InputError(
            f"{name}: it is not text in {tried}. Set `encoding`. If it is no text, end its name as its "
            "format's do, such as in .xlsx, .parquet or .csv.gz."
        ) from None
    if file_format.encoding:
        return sheet
    return replace(sheet, remark=f"text in {_ENCODINGS[encoding]}; set `encoding` if it is not")


def _detect_encoding(content: bytes) -> str:
    import charset_normalizer

    found = charset_normalizer.from_bytes(content, cp_isolation=list(_ENCODINGS), threshold=1).best()
    return found.encoding if found and found.encoding in _ENCODINGS else "utf-8"


def _read_workbook(path: Path, name: str, file_format: FileFormat) -> Sheet:
    """Reads one sheet as the CSV file that it would be saved as, but with all the digits of its numbers."""
    import python_calamine

    try:
        with path.open("rb") as file, python_calamine.load_workbook(file) as book:
            titles = book.sheet_names
            title = file_format.sheet or titles[0]
            if title not in titles:
                raise InputError(f"{name}: it has no sheet {format_value(title)}. {suggest(title, titles)}")
            rows = book.get_sheet_by_name(title, load_merged_cells=False).to_python(skip_empty_area=False)
    except python_calamine.CalamineError as error:
        raise InputError(f"{name}: cannot read it as a workbook: {error}") from None

    text = io.StringIO()
    csv.writer(text).writerows(map(_restore_integer, row) for row in rows)
    remark = ""
    if len(titles) > 1 and not file_format.sheet:
        remark = f"the first of {len(titles):,} sheets, {format_value(title)}; set `sheet` for another"
    try:
        sheet = read_delimited(text.getvalue().encode(), name, file_format._replace(separator=","))
    except InputError as error:
        error.args = (f"{error} This is {remark}." if remark else str(error),)
        raise
    return replace(sheet, remark=remark)


def _restore_integer(value: Any) -> Any:
    """Turns a whole float into an int, since a workbook holds every number as a float."""
    is_whole = type(value) is float and value.is_integer() and abs(value) < _MAX_EXACT_INTEGER
    return int(value) if is_whole else value


@contextlib.contextmanager
def _require_unchanged(path: Path, name: str) -> Iterator[None]:
    """Raises if a file or folder changes within the block.

    What was read could be a mix of two tables, so this replaces any other error, which would be a false one.
    """

    def snapshot() -> list[tuple[int, ...]]:
        stats = (entry.stat() for entry in [path, *sorted(path.rglob("*"))])
        return [(stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for stat in stats]

    before = snapshot()
    try:
        yield
    finally:
        if snapshot() != before:
            raise InputError(f"{name}: it changed while it was being read. Try again once it is saved.")


def _read_parquet(path: Path) -> pa.Table:
    """Reads and validates one Parquet file, or a folder of them such as Spark writes."""
    if path.is_dir():
        table = pq.read_table(path, page_checksum_verification=True)
    else:
        with pq.ParquetFile(path, page_checksum_verification=True) as file:
            table = file.read()
    table.validate(full=True)
    return table
