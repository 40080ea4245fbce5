"""What a grid names outside itself: tables and functions, in files or as Python objects."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from sweep._util.locations import Location, locate
from sweep.data.tasks.catalog import Catalog
from sweep.data.tasks.source import Data
from sweep.errors import InputError
from sweep.plugins.collection import Examiner, Plugins
from sweep.settings.declared import DATA_SETTINGS, GRID_KEYS, PATHS, ROLES, Setting
from sweep.settings.registry import OVERRULING, PLUGIN_NAME, TASKS
from sweep.settings.resolve import resolve
from sweep.settings.values import Settings, is_table, shown


class Resources:
    def __init__(self, folder: Path, examine: Examiner) -> None:
        """`folder` is where the grid's own paths start."""
        self.folders = [folder, Path()]
        self.plugins = Plugins(self.folders, examine)
        self.overridden: set[tuple[str, str]] = set()  # paths that start at the working directory instead
        self.catalog = Catalog(self.plugins, self._locate)
        self._labels: set[str] = set()  # axes of named cases that go by the name of an overruling setting
        self._data: dict[tuple[tuple[str, Any], ...], Data] = {}

    @property
    def keys(self) -> dict[str, Setting]:
        ours = {name: setting for name, setting in GRID_KEYS.items() if name not in self._labels}
        return ours | self.plugins.settings

    def adopt(self, table: Mapping[Any, Any]) -> dict[Any, Any]:
        """The same with names in place of objects. The plug-ins that it names are loaded."""
        adopted = {}
        for key, value in table.items():
            if key in ROLES:
                value = self._functions(ROLES[key], value)
            elif key in PATHS:
                value = self._tables(value)
            elif key == "axes" and isinstance(value, Mapping):
                self._labels |= {name for name in OVERRULING if isinstance(value.get(name), Mapping)}
            adopted[key] = self.adopt(value) if isinstance(value, Mapping) else value
        return adopted

    def data(self, given: Settings) -> Data:
        roles = self.plugins.roles
        key = tuple(
            item for item in given.items() if item[0] in DATA_SETTINGS or roles.get(item[0]) == "task"
        )
        if key not in self._data:
            if "task" not in given and "data" not in given:
                raise ValueError(
                    f'task: it is missing. Give data = "FILE", or choose from: {", ".join(TASKS)}.'
                )
            declared = {name: setting for name, setting in DATA_SETTINGS.items() if name not in roles}
            self._data[key] = self.catalog.open(resolve(declared, given, {}, self.plugins.defaults))
        return self._data[key]

    def _functions(self, role: str, value: Any) -> Any:
        """One function, a list of them, or the cases of an axis that are named by them."""
        if isinstance(value, Mapping):
            return {self._functions(role, name): case for name, case in value.items()}
        if hasattr(value, "init") and hasattr(value, "update"):
            raise InputError(
                f"{role}: give the function that makes it from a rate: optax.adam, not optax.adam(0.1)."
            )
        if isinstance(value, list | tuple):
            return [self._functions(role, each) for each in value]
        name = self.plugins.name(value) if callable(value) else value
        if isinstance(name, str):
            if ".py:" in name and {"/", "\\"} & {*name.partition(".py:")[0]}:
                raise InputError(
                    f'{role}: write {shown(name)} as a module, with dots: "folder.file:function".'
                )
            for each in PLUGIN_NAME.findall(name):
                self.plugins.load(role, each)
        return name

    def _tables(self, value: Any) -> Any:
        """One table, or a list of alternatives."""
        if is_table(value):
            return self.catalog.name(value)
        return [self._tables(each) for each in value] if isinstance(value, list | tuple) else value

    def _locate(self, key: str, name: str) -> Location:
        return locate(name, self.folders[(key, name) in self.overridden])
