"""One function of a user's, and the settings that its keyword arguments make."""

import annotationlib
import contextlib
import importlib
import inspect
from collections.abc import Callable, Sequence
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np

from sweep._util.processes.helper import in_helper
from sweep.errors import suggest
from sweep.plugins.faults import ContractError, blaming, definition_of, without_partials
from sweep.plugins.modules import fresh_imports, is_kept
from sweep.settings.columns import CELL_COLUMNS, RUN_COLUMNS, is_metric
from sweep.settings.declared import GRID_KEYS, Default, Setting
from sweep.settings.registry import OPTIMIZERS, OVERRULING, TASKS, NoDefault
from sweep.settings.values import Settings, boolean, number, shown

Function = Callable[..., Any]

_ARGUMENTS = {
    "activation": ["x"],
    "loss": ["outputs", "targets"],
    "optimizer": ["learning_rate"],
    "task": ["rng"],
}
# The settings whose meaning a function of that role can take over.
_SHARED = {
    "optimizer": {name for entry in OPTIMIZERS.values() for name in entry.defaults},
    "task": {*TASKS["multifrequency"], *TASKS["polynomial"]} - {"frequencies", "scale"},
}


class Option(NamedTuple):
    default: Default
    kind: type  # of its column; `object` where only its values can tell
    takes_int: bool  # whole numbers reach the function as such


def options_of(name: str, role: str, function: Function) -> dict[str, Option]:
    """Keyword arguments whose default is a number, text, a boolean or None, or which have none."""
    with blaming(name, definition_of(function)):
        signature, leading = _signature(function), _ARGUMENTS[role]
        try:
            taken = (
                call_with_rate(signature.bind_partial, function, 0).arguments
                if role == "optimizer"
                else signature.bind_partial(*leading).arguments
            )
        except TypeError:
            raise ContractError(f"it must take ({', '.join(leading)}) first, and then its options.") from None
        options = {}
        if role == "optimizer":
            rate = signature.parameters[next(iter(taken))].default
            default = 1.0 if rate is None else number(rate) if isinstance(rate, Real) else 0.001
            options["learning_rate"] = Option(default, float, False)
        for key, parameter in signature.parameters.items():
            if key not in taken and (option := _option(parameter)) and _is_free(key, option, role):
                is_count = key in GRID_KEYS and GRID_KEYS[key].kind is int and option.kind is float
                options[key] = option._replace(default=int(parameter.default)) if is_count else option
        return options


def call_with_rate(call: Function, optimizer: Function, rate: Any, /, **options: Any) -> Any:
    """An optimizer takes its rate as `learning_rate` if it has that argument, and else as its first."""
    named = _signature(optimizer).parameters.get("learning_rate")
    is_named = named and named.kind != named.POSITIONAL_ONLY
    return call(learning_rate=rate, **options) if is_named else call(rate, **options)


def _signature(function: Function) -> inspect.Signature:
    """Reads a signature whose annotations may name types that only a type checker imports."""
    return inspect.signature(function, annotation_format=annotationlib.Format.FORWARDREF)


def keywords(options: dict[str, Option], settings: Settings) -> dict[str, Any]:
    """A cell's values of these options, as the function takes them."""
    values = {name: settings[name] for name in options if name in settings}
    return {
        name: int(value) if options[name].takes_int and isinstance(value, float) and value % 1 == 0 else value
        for name, value in values.items()
    }


def as_setting(option: Option, plugin: str) -> Setting:
    parse = {bool: boolean, float: number, str: _word}.get(option.kind, _scalar)
    return Setting(option.kind, parse, None, "", applies=f"cells that use {plugin}")


def name_of(function: Function) -> str:
    function = without_partials(function)
    named = function if hasattr(function, "__name__") else type(function)
    parts = (getattr(named, "__module__", None) or "__main__", named.__name__)
    return ":".join("".join(each for each in part if each.isalnum() or each in "._") or "_" for part in parts)


def with_imported[Result](name: str, path: Sequence[str], use: Callable[[Function], Result]) -> Result:
    """Returns `use(function)` for the function "module:function", as its file has it now.

    Importing a module may start JAX, so the helper process does it, unless there is nothing to run.
    """
    module_name, _, attribute = name.partition(":")
    module_name = module_name.removesuffix(".py")
    arguments = name, module_name, attribute, path, use
    return _import_and_use(*arguments) if is_kept(module_name) else in_helper(_import_and_use, *arguments)


def _import_and_use[Result](
    name: str, module_name: str, attribute: str, path: Sequence[str], use: Callable[[Function], Result]
) -> Result:
    with fresh_imports(path, {}):
        with blaming(name, None):
            try:
                module = importlib.import_module(module_name)
            except ModuleNotFoundError as error:
                if not f"{module_name}.".startswith(f"{error.name}."):
                    raise
                file = f"{module_name.replace('.', '/')}.py"
                raise ContractError(
                    f"there is no {file} in {path[0]}, and no such module is installed."
                ) from None
            function: Any = module
            for part in attribute.split("."):
                function = getattr(function, part, None)
            if not callable(function):
                known = [key for key, each in vars(module).items() if callable(each) and key[0] != "_"]
                where = getattr(module, "__file__", module_name)
                raise ContractError(
                    f"{where} has no function {attribute}. {suggest(attribute, known) * bool(known)}"
                )
        return use(function)


def _option(parameter: inspect.Parameter) -> Option | None:
    default, is_float = parameter.default, parameter.annotation in (float, "float")
    if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
        return None
    if default is None or default is parameter.empty:
        absent = NoDefault.OPTIONAL if default is None else NoDefault.REQUIRED
        return Option(absent, float if is_float else object, not is_float)
    if isinstance(default, bool | str):
        return Option(default, type(default), False)
    if isinstance(default, Real) and np.isfinite(float(default)):
        return Option(number(default), float, isinstance(default, Integral) and not is_float)
    return Option(NoDefault.OPTIONAL, float, False) if isinstance(default, Real) else None


def _is_free(name: str, option: Option, role: str) -> bool:
    """An argument that can do without a value stays out of the way of a name that is taken."""
    if name in OVERRULING:
        return True
    if name in _SHARED.get(role, ()):
        kind = GRID_KEYS[name].kind
        if option.kind in (kind, object) or (kind is int and option.takes_int):
            return True
    elif name not in (*GRID_KEYS, *CELL_COLUMNS, *RUN_COLUMNS, "axes", "sample") and not is_metric(name):
        return True
    if option.default is NoDefault.OPTIONAL:
        return False
    raise ContractError(
        f'its argument "{name}" would become a setting, but that name means something else. '
        "Rename it, or call the function from one of your own."
    )


def _word(value: Any) -> str:
    if not isinstance(value, str):
        raise ValueError(f"expected text, got {shown(value)}.")
    return value


def _scalar(value: Any) -> Any:
    for parse in (number, boolean):
        with contextlib.suppress(ValueError):
            return parse(value)
    return _word(value)
