"""Resolves the settings that a grid gives into all the settings of one cell."""

from collections.abc import Callable, Mapping
from typing import Any

from sweep.settings.architecture import hidden_widths
from sweep.settings.declared import DEFAULT_HIDDEN, MLP_SETTINGS, ROLES, SETTINGS, Default, Setting
from sweep.settings.registry import PLUGIN_NAME, NoDefault
from sweep.settings.values import Settings

# From a plug-in's role and name to the defaults of its options.
PluginDefaults = Callable[[str, str], Mapping[str, Default]]


def apply_depth(given: Settings) -> tuple[dict[str, Any], bool | None]:
    """Works `depth` into `hidden`, and tells whether it applied.

    That answer is None if no depth is given, or if it only repeats what `hidden` says.
    """
    settings = dict(given)
    depth = settings.pop("depth", None)
    if depth is None:
        return settings, None
    hidden = SETTINGS["hidden"]
    widths = hidden_widths(settings.get("hidden", DEFAULT_HIDDEN))
    if len(widths) == 1:
        settings["hidden"] = hidden.parse(widths * depth)
        return settings, True
    if len(widths) == depth:
        return settings, None
    return settings, False


def resolve(
    declared: Mapping[str, Setting], given: Settings, facts: Settings, plugin_defaults: PluginDefaults
) -> Settings:
    """Returns the declared settings that apply, and the options of their plug-ins, with defaults filled in.

    Args:
        declared: The settings to resolve, in order. A default may depend on the settings before it.
        given: The values that the grid gives.
        facts: What defaults and checks may also read, such as whether the data has classes.
        plugin_defaults: Looks up the options of a plug-in that a setting names.
    """
    resolved: dict[str, Any] = {}
    context = dict(facts)  # the facts, and all that is resolved so far
    pending_options: dict[str, Default] = {}

    def assign(name: str, default: Default, setting: Setting | None) -> None:
        value = given.get(name, default)
        if value is NoDefault.REQUIRED:
            raise ValueError(f"{name}: it is missing, and has no default.")
        if value is NoDefault.OPTIONAL:
            return
        if setting:
            try:
                value = setting.fit(value, context)
            except ValueError as error:
                raise ValueError(f"{name}: {error}") from None
        context[name] = resolved[name] = value

    for name, setting in declared.items():
        # A plug-in's default for a declared setting, such as `learning_rate`, comes before the built-in one.
        default = pending_options.pop(name, None) if pending_options else None
        if default is not None:
            assign(name, default, None if name in MLP_SETTINGS else setting)  # the MLP's checks are its own
        else:
            default = setting.default(context) if callable(setting.default) else setting.default
            if default is None:  # the setting does not apply
                continue
            assign(name, default, setting)
        if name in ROLES and ":" in resolved.get(name, ""):
            _add_options(pending_options, ROLES[name], resolved[name], given, plugin_defaults)
    for name, default in pending_options.items():
        assign(name, default, None)
    return resolved


def count_records(record: int | str, epochs: int) -> int:
    """Counts the epochs that go into a run's curves. The only word that `record` takes is "all"."""
    return epochs if isinstance(record, str) else min(record, epochs)


def _add_options(
    options: dict[str, Default], role: str, value: str, given: Settings, plugin_defaults: PluginDefaults
) -> None:
    """Adds the options, with their defaults, of every plug-in that a setting's value names."""
    for plugin in PLUGIN_NAME.findall(value):
        for name, default in plugin_defaults(role, plugin).items():
            if options.setdefault(name, default) != default and name not in given:
                raise ValueError(f"{name}: two functions give it different defaults. Set it, or rename one.")
