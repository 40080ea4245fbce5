"""Opens the data of one grid, reading each file once and checking each table once."""

from collections.abc import Callable
from typing import Any

import pyarrow as pa

from sweep._util.locations import Location
from sweep.data.tables.holdout import read_test_table
from sweep.data.tables.opening import open_sheet, read_in_any_format
from sweep.data.tables.reading import FileFormat
from sweep.data.tables.sheet import Sheet
from sweep.data.tables.table import Roles, Table, read_table
from sweep.data.tasks.generated import Generated
from sweep.data.tasks.source import Data
from sweep.data.tasks.table import TableData
from sweep.plugins.collection import Plugins
from sweep.settings.registry import TABLE, TASKS
from sweep.settings.values import Settings

_TableKey = tuple[str, FileFormat, Roles]  # the value of `data`, and how it is read


class Catalog:
    """A cache of a grid's sheets and tables. `locate` gives the file that a setting's value stands for."""

    def __init__(self, plugins: Plugins, locate: Callable[[str, str], Location]) -> None:
        self._plugins = plugins
        self._locate = locate
        self._in_memory: dict[str, Any] = {}
        self._sheets: dict[tuple[Location, FileFormat], Sheet] = {}
        self._tables: dict[_TableKey, Table] = {}
        self._test_tables: dict[tuple[_TableKey, str], Table] = {}

    def name(self, data: Any) -> str:
        """Registers a table in memory, and returns its name in the grid and its results."""
        for name, known in self._in_memory.items():
            if known is data:
                return name
        name = f"<table {len(self._in_memory) + 1}>"
        self._in_memory[name] = data
        return name

    def open(self, settings: Settings) -> Data:
        """Opens the table, the built-in task or the user's task that these settings name."""
        task = settings["task"]
        if task == TABLE:
            table, test = self._read_tables(settings)
            return TableData(table, test, settings)
        if task in TASKS:
            return Generated.built_in(settings)
        plugin, (shape, classes) = self._plugins.bind("task", task, settings, settings.get("problem"))
        return Generated.from_plugin(settings, plugin, shape, classes)

    def close(self) -> None:
        """Frees the unparsed sheets, which can take several times the memory of the tables."""
        self._sheets.clear()
        pa.default_memory_pool().release_unused()

    def _read_tables(self, settings: Settings) -> tuple[Table, Table | None]:
        """Reads `data`, and `test_data` if it is set."""
        file_format = FileFormat.of(settings)
        roles = Roles.of(settings)
        key = (settings["data"], file_format, roles)
        if key not in self._tables:
            sheet = self._open_sheet("data", settings, file_format, roles.target)
            self._tables[key] = read_table(sheet, roles)
        table = self._tables[key]

        test_name = settings.get("test_data")
        if not test_name:
            return table, None

        def read_test(test_format: FileFormat) -> Table:
            sheet = self._open_sheet("test_data", settings, test_format, tuple(table.targets))
            return read_test_table(sheet, table)

        if (key, test_name) not in self._test_tables:
            self._test_tables[key, test_name] = read_in_any_format(file_format, read_test)
        return table, self._test_tables[key, test_name]

    def _open_sheet(
        self, setting: str, settings: Settings, file_format: FileFormat, targets: tuple[str, ...]
    ) -> Sheet:
        name = settings[setting]
        if name in self._in_memory:
            return open_sheet(self._in_memory[name], name, file_format, targets)
        path = self._locate(setting, name)
        if (path, file_format) not in self._sheets:
            self._sheets[path, file_format] = open_sheet(path, name, file_format, targets)
        return self._sheets[path, file_format]
