"""The data of one grid: each file read once, and each table checked once."""

from collections.abc import Callable
from typing import Any

import pyarrow as pa

from sweep._util.locations import Location
from sweep.data.tables.opening import in_any_format, open_sheet
from sweep.data.tables.reading import FileFormat
from sweep.data.tables.sheet import Sheet
from sweep.data.tables.table import Roles, Table, read_table, read_test_table
from sweep.data.tasks.generated import Generated
from sweep.data.tasks.source import Data
from sweep.data.tasks.table import TableData
from sweep.plugins.collection import Plugins
from sweep.settings.registry import TABLE, TASKS
from sweep.settings.values import Settings


class Catalog:
    def __init__(self, plugins: Plugins, locate: Callable[[str, str], Location]) -> None:
        """`locate` gives the file that a setting's value stands for."""
        self._plugins, self._locate = plugins, locate
        self._objects: dict[str, Any] = {}
        self._sheets: dict[tuple[Location, FileFormat], Sheet] = {}
        self._tables: dict[Any, Table] = {}

    def name(self, data: Any) -> str:
        """The name that stands for a table in memory, in the grid and its results."""
        for name, known in self._objects.items():
            if known is data:
                return name
        self._objects[name := f"<table {len(self._objects) + 1}>"] = data
        return name

    def open(self, settings: Settings) -> Data:
        if (task := settings["task"]) == TABLE:
            return TableData(*self._read(settings), settings)
        if task in TASKS:
            return Generated.built_in(settings)
        plugin, (shape, classes) = self._plugins.bind("task", task, settings, settings.get("problem"))
        return Generated.plugged(settings, plugin, shape, classes)

    def close(self) -> None:
        """Gives back the memory of the cells as read, which can be several times that of the tables."""
        self._sheets.clear()
        pa.default_memory_pool().release_unused()

    def _read(self, settings: Settings) -> tuple[Table, Table | None]:
        form, roles = FileFormat.of(settings), Roles.of(settings)
        key = settings["data"], form, roles
        if key not in self._tables:
            self._tables[key] = read_table(self._sheet("data", settings, form, roles.target), roles)
        table = self._tables[key]

        def read_test(form: FileFormat) -> Table:
            return read_test_table(self._sheet("test_data", settings, form, (*table.targets,)), table)

        if (test := settings.get("test_data")) and (key, test) not in self._tables:
            self._tables[key, test] = in_any_format(form, read_test)
        return table, self._tables.get((key, test))

    def _sheet(self, key: str, settings: Settings, form: FileFormat, targets: tuple[str, ...]) -> Sheet:
        name = settings[key]
        if name in self._objects:
            return open_sheet(self._objects[name], name, form, targets)
        if (file := (self._locate(key, name), form)) not in self._sheets:
            self._sheets[file] = open_sheet(file[0], name, form, targets)
        return self._sheets[file]
