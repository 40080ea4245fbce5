"""The settings that say how a table is read."""

import json
from collections.abc import Sequence
from typing import NamedTuple

from sweep.settings.values import Settings, columns_in


class FileFormat(NamedTuple):
    """How a file becomes rows and columns. What is None is found from the file."""

    header: bool = True
    encoding: str | None = None
    separator: str | None = None
    sheet: str | None = None
    skip_rows: Sequence[int] = ()  # counted from 0

    @classmethod
    def of(cls, settings: Settings) -> FileFormat:
        skipped = json.loads(settings.get("skip_rows", "0"))
        return cls(
            settings.get("header", True),
            settings.get("encoding"),
            settings.get("separator"),
            settings.get("sheet"),
            tuple(range(skipped) if isinstance(skipped, int) else skipped),
        )

    def for_other_files(self) -> list[FileFormat]:
        """Lists the formats to try on a file of more rows, which may or may not be saved like the first.

        The plainest comes first, since skipping a row that is data would go unnoticed. For the same reason,
        only the rows above the first row of data are ever skipped.
        """
        encodings = ["utf-8", self.encoding, None] if self.encoding else [None]
        formats = [FileFormat(self.header, encoding, sheet=self.sheet) for encoding in encodings]
        leading = [row for count, row in enumerate(self.skip_rows) if row <= count + self.header]
        formats += [self._replace(skip_rows=tuple(leading)), FileFormat(self.header)]
        return [*dict.fromkeys(formats)]


class ValueRules(NamedTuple):
    """How a column's values become numbers or labels. What is None is found from the values."""

    decimal: str | None = None
    missing: Sequence[str] = ()
    numeric: Sequence[str] = ()
    categorical: Sequence[str] = ()
    ignore_case: bool | Sequence[str] | None = None  # or the columns where it is true

    @classmethod
    def of(cls, settings: Settings) -> ValueRules:
        missing, numeric, categorical = (
            columns_in(settings.get(name)) for name in ("missing", "numeric", "categorical")
        )
        stored = settings.get("ignore_case")
        ignore_case = {None: None, "true": True, "false": False}.get(stored, columns_in(stored))
        return cls(settings.get("decimal"), missing, numeric, categorical, ignore_case)
