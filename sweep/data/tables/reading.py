"""The settings that say how a table is read.

The fields of both types are stored with each model, under their names.
"""

import json
from collections.abc import Sequence
from typing import NamedTuple

from sweep.settings.values import Settings, columns_in

_STORED_FLAGS = {None: None, "true": True, "false": False}


class FileFormat(NamedTuple):
    """How a file becomes rows and columns. A field that is None is detected from the file."""

    header: bool = True
    encoding: str | None = None
    separator: str | None = None
    sheet: str | None = None
    skip_rows: Sequence[int] = ()  # counted from 0

    @classmethod
    def of(cls, settings: Settings) -> FileFormat:
        skipped = json.loads(settings.get("skip_rows", "0"))  # a count of rows, or a list of them
        return cls(
            header=settings.get("header", True),
            encoding=settings.get("encoding"),
            separator=settings.get("separator"),
            sheet=settings.get("sheet"),
            skip_rows=tuple(range(skipped) if isinstance(skipped, int) else skipped),
        )

    def for_other_files(self) -> list[FileFormat]:
        """Lists the formats to try on a file of more rows, which may or may not be saved like the first.

        The plainest comes first, since skipping a row that is data would go unnoticed. For the same reason,
        only the rows above the first row of data are ever skipped.
        """
        encodings = ["utf-8", self.encoding, None] if self.encoding else [None]
        formats = [FileFormat(self.header, encoding, sheet=self.sheet) for encoding in encodings]
        n_header_rows = int(self.header)
        leading_rows = [row for n_above, row in enumerate(self.skip_rows) if row <= n_above + n_header_rows]
        formats.append(self._replace(skip_rows=tuple(leading_rows)))
        formats.append(FileFormat(self.header))
        return list(dict.fromkeys(formats))


class ValueRules(NamedTuple):
    """How a column's values become numbers or labels. A field that is None is detected from the values."""

    decimal: str | None = None
    missing: Sequence[str] = ()
    numeric: Sequence[str] = ()
    categorical: Sequence[str] = ()
    ignore_case: bool | Sequence[str] | None = None  # or the columns where it is true

    @classmethod
    def of(cls, settings: Settings) -> ValueRules:
        ignore_case = settings.get("ignore_case")
        return cls(
            decimal=settings.get("decimal"),
            missing=columns_in(settings.get("missing")),
            numeric=columns_in(settings.get("numeric")),
            categorical=columns_in(settings.get("categorical")),
            ignore_case=_STORED_FLAGS.get(ignore_case, columns_in(ignore_case)),
        )
