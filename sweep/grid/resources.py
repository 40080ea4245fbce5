"""What a grid names outside itself: tables and functions, in files or as Python objects."""

import contextlib
import dataclasses
import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from sweep._util.locations import Location, locate
from sweep.data.tasks.catalog import Catalog
from sweep.data.tasks.source import Data
from sweep.errors import InputError
from sweep.plugins.collection import Plugins, Validator
from sweep.settings.declared import DATA_SETTINGS, GRID_KEYS, PATHS, ROLES, TRAINING_SETTINGS, Setting
from sweep.settings.registry import MLP, PLUGIN_NAME, TASKS, YIELDING_SETTINGS
from sweep.settings.resolve import resolve
from sweep.settings.values import Settings, format_value, is_table, text


class Resources:
    """Loads the tables and plug-ins of one grid, each once. The grid's own paths start at `folder`."""

    def __init__(self, folder: Path, validate: Validator) -> None:
        self.folders = [folder, Path()]
        self.plugins = Plugins(self.folders, validate)
        # The key and path of each file that an override names. These start at the working directory.
        self.overridden: set[tuple[str, str]] = set()
        self.catalog = Catalog(self.plugins, self._locate)
        # The settings in YIELDING_SETTINGS whose names this grid uses for label axes instead.
        self.shadowed: set[str] = set()
        self._data: dict[tuple[tuple[str, Any], ...], Data] = {}

    @property
    def keys(self) -> dict[str, Setting]:
        """What this grid may set: the built-in settings, and the options of the plug-ins loaded so far."""
        built_in = {name: setting for name, setting in GRID_KEYS.items() if name not in self.shadowed}
        opened = {name: _with_open_choice(GRID_KEYS[name]) for name in self.plugins.open_choices}
        return built_in | opened | self.plugins.settings

    @functools.cached_property
    def training_settings(self) -> dict[str, Setting]:
        """The settings of the network and its training, less those whose names are plug-ins' options.

        It is for when all plug-ins are loaded.
        """
        keys = self.keys
        names = (name for name in TRAINING_SETTINGS if name not in self.plugins.roles)
        return {name: keys.get(name, TRAINING_SETTINGS[name]) for name in names}

    def has_own_model(self, given: Settings) -> bool:
        return "model" not in self.plugins.roles and given.get("model", MLP) != MLP

    def register(self, table: Mapping[Any, Any]) -> dict[Any, Any]:
        """Loads the plug-ins in a grid or its overrides, and returns it with names in place of objects."""
        named = {}
        for key, value in table.items():
            if key in ROLES:
                value = self._register_functions(ROLES[key], value)
            elif key in PATHS:
                value = self._register_tables(value)
            elif key == "axes" and isinstance(value, Mapping):
                self.shadowed |= {name for name in YIELDING_SETTINGS if _is_label_axis(name, value.get(name))}
            named[key] = self.register(value) if isinstance(value, Mapping) else value
        return named

    def open_data(self, given: Settings) -> Data:
        """Opens the data of a cell. Cells with the same data settings share it."""
        roles = self.plugins.roles
        key = tuple(
            (name, value)
            for name, value in given.items()
            if name in DATA_SETTINGS or roles.get(name) == "task"
        )
        if key not in self._data:
            if "task" not in given and "data" not in given:
                raise ValueError(
                    f'task: it is missing. Give data = "FILE", or choose from: {", ".join(TASKS)}.'
                )
            declared = {name: setting for name, setting in DATA_SETTINGS.items() if name not in roles}
            settings = resolve(declared, given, {}, self.plugins.defaults)
            self._data[key] = self.catalog.open(settings)
        return self._data[key]

    def _register_functions(self, role: str, value: Any) -> Any:
        """Loads and names one function, a list of them, or those that name the cases of an axis."""
        if isinstance(value, Mapping):
            return {self._register_functions(role, name): case for name, case in value.items()}
        if hasattr(value, "init") and hasattr(value, "update"):
            raise InputError(
                f"{role}: give the function that makes it from a rate: optax.adam, not optax.adam(0.1)."
            )
        if isinstance(value, list | tuple):
            return [self._register_functions(role, item) for item in value]
        name = self.plugins.name(value) if callable(value) else value
        if isinstance(name, str):
            file, suffix, _ = name.partition(".py:")
            if suffix and ("/" in file or "\\" in file):
                raise InputError(
                    f'{role}: write {format_value(name)} as a module, with dots: "folder.file:function".'
                )
            for plugin_name in PLUGIN_NAME.findall(name):  # a mix of activations can name several
                self.plugins.load(role, plugin_name)
        return name

    def _register_tables(self, value: Any) -> Any:
        """Names one table in memory, or those in a list of alternatives. Paths stay as they are."""
        if is_table(value):
            return self.catalog.name(value)
        if isinstance(value, list | tuple):
            return [self._register_tables(item) for item in value]
        return value

    def _locate(self, key: str, name: str) -> Location:
        grid_folder, working_directory = self.folders
        return locate(name, working_directory if (key, name) in self.overridden else grid_folder)


def _is_label_axis(name: str, axis: Any) -> bool:
    """Tells whether an axis of a yielding setting's name is of labels: no case is named after a function."""
    if not isinstance(axis, Mapping):
        return False
    names_function = (callable(case) or PLUGIN_NAME.fullmatch(str(case)) for case in axis)
    return not (name in ROLES and any(names_function))


def _with_open_choice(setting: Setting) -> Setting:
    """Lets a setting of the MLP's take any text, for a user's model. The MLP's cells still check it."""

    def parse(value: Any) -> Any:
        with contextlib.suppress(ValueError):
            return setting.parse(value)
        return text(value)

    return dataclasses.replace(
        setting, parse=parse, fit=lambda value, cell: setting.fit(setting.parse(value), cell)
    )
