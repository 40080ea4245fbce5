"""A file of text, a workbook or Parquet as a sheet."""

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
from sweep.data.tables.delimited import Text, read_delimited
from sweep.data.tables.frames import from_arrow
from sweep.data.tables.reading import FileFormat
from sweep.data.tables.sheet import Sheet
from sweep.errors import InputError, suggest
from sweep.settings.values import shown

_PARQUET = (".parquet", ".pq", ".parq")
_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_DECOMPRESS: dict[str, Callable[[bytes], bytes]] = {
    ".gz": gzip.decompress,
    ".bz2": bz2.decompress,
    ".xz": lzma.decompress,
}
_ARCHIVES = (".zip", ".7z", ".tar", ".tgz", ".rar", ".zst", ".lz4")
_OTHER_FORMATS = (
    *(".arff", ".json", ".jsonl", ".ndjson", ".xml", ".html", ".numbers", ".feather", ".arrow", ".orc"),
    *(
        ".npy",
        ".npz",
        ".mat",
        ".h5",
        ".pkl",
        ".pickle",
        ".sav",
        ".dta",
        ".sas7bdat",
        ".rds",
        ".db",
        ".sqlite",
    ),
)
_FORMATS = "text such as CSV, an Excel workbook or Parquet"
# A free guess among all encodings misreads short texts.
_ENCODINGS = {"cp1252": "Windows-1252", "utf_16": "UTF-16", "utf_16_le": "UTF-16", "utf_16_be": "UTF-16"}


def read_file(path: Location, name: str, form: FileFormat) -> Sheet:
    suffix = path.suffix.lower()
    _require_known_format(PurePath(path.name.lower()), name)
    try:
        if isinstance(path, Path) and path.is_dir() and suffix not in _PARQUET:
            raise InputError(f"{name}: this is a folder. Name a file: {_FORMATS}.")
        with local_copy(path) as file, _unchanged(file, name):
            if suffix in _PARQUET:
                return from_arrow(_read_parquet(file), name)
            if suffix in _WORKBOOKS:
                return _read_workbook(file, name, form)
            return _read_text(
                _DECOMPRESS[suffix](file.read_bytes()) if suffix in _DECOMPRESS else file, name, form
            )
    except InputError, MemoryError:
        raise
    except FileNotFoundError:
        raise InputError(f"{name}: there is no such file. It was looked for at {path.resolve()}.") from None
    except (OSError, ValueError, EOFError, csv.Error, zlib.error, lzma.LZMAError, pa.ArrowException) as error:
        raise InputError(f"{name}: cannot read it as a table: {error}") from None


def _require_known_format(file: PurePath, name: str) -> None:
    is_compressed = file.suffix in _DECOMPRESS
    suffix = PurePath(file.stem).suffix if is_compressed else file.suffix
    if suffix in _ARCHIVES or (is_compressed and suffix in _PARQUET + _WORKBOOKS):
        raise InputError(f"{name}: archives are not read, only text in .gz, .bz2 or .xz. Unpack it.")
    if suffix in _OTHER_FORMATS:
        raise InputError(f"{name}: {suffix} files are not read. Save the table as {_FORMATS}.")


def _read_text(text: Text, name: str, form: FileFormat) -> Sheet:
    """UTF-8 is checked as it is split, and needs no copy. Other text is turned into UTF-8 first."""
    if form.encoding in (None, "utf-8"):
        with contextlib.suppress(UnicodeError):
            return read_delimited(text, name, form)
    content = text.read_bytes() if isinstance(text, Path) else text
    encoding = form.encoding or _find_encoding(content)
    try:
        sheet = read_delimited(content.decode(encoding).encode(), name, form)
    except UnicodeError:
        fault = (
            f"it is not text in {encoding}"
            if form.encoding
            else "it is not text in UTF-8, UTF-16 or Windows-1252"
        )
        raise InputError(
            f"{name}: {fault}. Set `encoding`. If it is no text, end its name as its format's do, such as in "
            ".xlsx, .parquet or .csv.gz."
        ) from None
    return (
        sheet
        if form.encoding
        else replace(sheet, remark=f"text in {_ENCODINGS[encoding]}; set `encoding` if it is not")
    )


def _find_encoding(content: bytes) -> str:
    import charset_normalizer

    found = charset_normalizer.from_bytes(content, cp_isolation=[*_ENCODINGS], threshold=1).best()
    return found.encoding if found and found.encoding in _ENCODINGS else "utf-8"


def _read_workbook(path: Path, name: str, form: FileFormat) -> Sheet:
    """Reads one sheet as the CSV file that it would be saved as, but with all the digits of its numbers."""
    import python_calamine

    try:
        with path.open("rb") as file, python_calamine.load_workbook(file) as book:
            titles = book.sheet_names
            title = form.sheet or titles[0]
            if title not in titles:
                raise InputError(f"{name}: it has no sheet {shown(title)}. {suggest(title, titles)}")
            rows = book.get_sheet_by_name(title, load_merged_cells=False).to_python(skip_empty_area=False)
    except python_calamine.CalamineError as error:
        raise InputError(f"{name}: cannot read it as a workbook: {error}") from None
    text = io.StringIO()
    csv.writer(text).writerows(map(_as_shown, row) for row in rows)
    is_guess = len(titles) > 1 and not form.sheet
    remark = (
        f"the first of {len(titles):,} sheets, {shown(title)}; set `sheet` for another" if is_guess else ""
    )
    try:
        sheet = read_delimited(text.getvalue().encode(), name, form._replace(separator=","))
    except InputError as error:
        error.args = (f"{error} This is {remark}." if remark else str(error),)
        raise
    return replace(sheet, remark=remark)


def _as_shown(value: Any) -> Any:
    """A workbook holds every number as a float."""
    return int(value) if type(value) is float and value.is_integer() and abs(value) < 1e15 else value


@contextlib.contextmanager
def _unchanged(path: Path, name: str) -> Iterator[None]:
    """What is read meanwhile could be a mix of two tables, and any other error would be a false one."""

    def state() -> list[tuple[int, ...]]:
        found = (each.stat() for each in [path, *sorted(path.rglob("*"))])
        return [(each.st_ino, each.st_size, each.st_mtime_ns, each.st_ctime_ns) for each in found]

    before = state()
    try:
        yield
    finally:
        if state() != before:
            raise InputError(f"{name}: it changed while it was being read. Try again once it is saved.")


def _read_parquet(path: Path) -> pa.Table:
    """One file, or a folder of them such as Spark writes."""
    if path.is_dir():
        table = pq.read_table(path, page_checksum_verification=True)
    else:
        with pq.ParquetFile(path, page_checksum_verification=True) as file:
            table = file.read()
    table.validate(full=True)
    return table
