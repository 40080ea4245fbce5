"""From the settings that a grid gives to all the settings of one cell."""

from collections.abc import Callable, Mapping
from typing import Any

from sweep.settings.architecture import hidden_widths
from sweep.settings.declared import ROLES, SETTINGS, Default, Setting
from sweep.settings.registry import PLUGIN_NAME, NoDefault
from sweep.settings.values import Settings

Options = Callable[[str, str], Mapping[str, Default]]  # a plug-in's defaults, by its role and its name


def with_depth(given: Settings) -> tuple[dict[str, Any], bool | None]:
    """The settings with `depth` worked into `hidden`, and whether it applied. None if that is moot."""
    given = dict(given)
    if (depth := given.pop("depth", None)) is None:
        return given, None
    widths = hidden_widths(given.get("hidden", SETTINGS["hidden"].default))
    if len(widths) == 1:
        return given | {"hidden": SETTINGS["hidden"].parse(widths * depth)}, True
    return given, None if len(widths) == depth else False  # it may only say what `hidden` does


def resolve(declared: Mapping[str, Setting], given: Settings, facts: Settings, options: Options) -> Settings:
    """Those of the declared settings that apply, and the options of their plug-ins, defaults filled in."""
    cell: dict[str, Any] = {}
    known, plugged = dict(facts), dict[str, Default]()

    def settle(name: str, default: Default, setting: Setting | None) -> None:
        value = given.get(name, default)
        if value is NoDefault.REQUIRED:
            raise ValueError(f"{name}: it is missing, and has no default.")
        if value is not NoDefault.OPTIONAL:
            try:
                known[name] = cell[name] = setting.fit(value, known) if setting else value
            except ValueError as error:
                raise ValueError(f"{name}: {error}") from None

    for name, setting in declared.items():
        default = plugged.pop(name, None) if plugged else None
        if default is None:
            default = setting.default(known) if callable(setting.default) else setting.default
        if default is not None:
            settle(name, default, setting)
            if name in ROLES and ":" in cell[name]:
                _add_options(plugged, ROLES[name], cell[name], given, options)
    for name, default in plugged.items():
        settle(name, default, None)
    return cell


def count_records(record: int | str, epochs: int) -> int:
    """How many epochs go into a run's curves. The only word that `record` takes is "all"."""
    return epochs if isinstance(record, str) else min(record, epochs)


def _add_options(
    plugged: dict[str, Default], role: str, value: str, given: Settings, options: Options
) -> None:
    for plugin in PLUGIN_NAME.findall(value):
        for name, default in options(role, plugin).items():
            if plugged.setdefault(name, default) != default and name not in given:
                raise ValueError(f"{name}: two functions give it different defaults. Set it, or rename one.")
