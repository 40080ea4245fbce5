"""One function of a user's: its name, its import, and the settings that its keyword arguments make."""

import annotationlib
import contextlib
import importlib
import inspect
from collections.abc import Callable, Sequence
from numbers import Integral, Real
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from sweep._util.processes.helper import in_helper
from sweep.errors import suggest
from sweep.plugins.faults import ContractError, blaming, definition_of, without_partials
from sweep.plugins.learned import LearnedDefault
from sweep.plugins.modules import fresh_imports, stays_imported
from sweep.settings.architecture import hidden_layout
from sweep.settings.columns import CELL_COLUMNS, RUN_COLUMNS, is_metric
from sweep.settings.declared import GRID_KEYS, MLP_SETTINGS, Default, Setting
from sweep.settings.limits import MAX_WIDTH
from sweep.settings.model import SHAPE_SETTING, WIDTH
from sweep.settings.registry import OPTIMIZERS, TASKS, YIELDING_SETTINGS, Learned, NoDefault
from sweep.settings.values import Parser, Settings, boolean, format_value, integer, number

Function = Callable[..., Any]

# What a function of each role takes before its options.
_LEADING_ARGUMENTS = {
    "activation": ["x"],
    "loss": ["outputs", "targets"],
    "optimizer": ["learning_rate"],
    "task": ["rng"],
    "model": ["key", "n_inputs", "n_outputs"],
    "objective": ["model", "x", "y"],
    "schedule": ["progress"],
}
# The built-in settings whose meaning a function of that role can take over.
_SHARED_SETTINGS = {
    "optimizer": {name for entry in OPTIMIZERS.values() for name in entry.defaults},
    "task": {*TASKS["multifrequency"], *TASKS["polynomial"]} - {"frequencies", "scale"},
    "model": set(MLP_SETTINGS),
    "schedule": {"warmup"},
}
_FALLBACK_LEARNING_RATE = 0.001


class Option(NamedTuple):
    """A keyword argument of a plug-in's that a grid can set."""

    default: Default
    kind: type  # of its column; `object` where only its values can tell
    takes_int: bool  # whole numbers reach the function as such
    is_shared: bool = False  # it takes over the built-in setting of its name


def options_of(name: str, role: str, function: Function) -> dict[str, Option]:
    """Finds a plug-in's options.

    Those are its keyword arguments whose default is a number, text, a boolean or None, or which have none.
    A metric has no options, since it is no part of a run's id.
    """
    if role == "metric":
        return {}
    with blaming(name, definition_of(function)):
        signature = signature_of(function)
        leading = _leading_parameters(signature, role, function)
        options = {}
        if role == "optimizer":
            rate = _default_learning_rate(signature.parameters[leading[0]])
            options["learning_rate"] = Option(rate, float, takes_int=False, is_shared=True)
        for key, parameter in signature.parameters.items():
            if key in leading:
                continue
            if isinstance(parameter.default, LearnedDefault) and role != "activation":
                raise ContractError(f'"{key}" cannot be learned: sweep.learned is for activations.')
            option = _as_model_option(parameter) if role == "model" else _as_option(parameter)
            if option is None:
                continue
            option = option._replace(is_shared=_is_shared(key, option, role))
            if not _can_be_setting(key, option, role):
                continue
            is_builtin_count = option.is_shared and GRID_KEYS[key].kind is int
            if is_builtin_count and option.kind is float:
                option = option._replace(default=int(parameter.default))
            options[key] = option
        return options


def learned_arguments(function: Function) -> tuple[Learned, ...]:
    """Finds the arguments of an activation whose default is `sweep.learned(...)`."""
    defaults = {name: parameter.default for name, parameter in signature_of(function).parameters.items()}
    return tuple(
        Learned(name, default.is_per_unit)
        for name, default in defaults.items()
        if isinstance(default, LearnedDefault)
    )


def call_with_rate(call: Function, optimizer: Function, rate: Any, /, **options: Any) -> Any:
    """Calls `call` with a learning rate and options, passing the rate in the way that `optimizer` takes it.

    That is as `learning_rate` if it has that argument, and else as its first.
    """
    parameter = signature_of(optimizer).parameters.get("learning_rate")
    if parameter and parameter.kind != parameter.POSITIONAL_ONLY:
        return call(learning_rate=rate, **options)
    return call(rate, **options)


def keyword_arguments(options: dict[str, Option], settings: Settings) -> dict[str, Any]:
    """Returns a cell's values of these options, as the function takes them."""
    arguments = {}
    for name, option in options.items():
        if name in settings:
            value = settings[name]
            is_whole = isinstance(value, float) and value % 1 == 0
            arguments[name] = int(value) if option.takes_int and is_whole else value
    return arguments


def as_setting(option: Option, plugin: str) -> Setting:
    """Declares the setting through which a grid sets an option."""
    parsers: dict[type, Parser] = {bool: boolean, int: integer(0, MAX_WIDTH), float: number, str: _parse_text}
    parse = parsers.get(option.kind, _parse_scalar)
    return Setting(option.kind, parse, None, "", applies=f"cells that use {plugin}")


def name_of(function: Function) -> str:
    """Returns "module:function". An object that can be called goes by the name of its class."""
    function = without_partials(function)
    named = function if hasattr(function, "__name__") else type(function)
    module = getattr(named, "__module__", None) or "__main__"
    return f"{_sanitize(module)}:{_sanitize(named.__name__)}"


def with_imported[Result](name: str, path: Sequence[str], use: Callable[[Function], Result]) -> Result:
    """Returns `use(function)` for the function "module:function", as its file has it now.

    Importing a module may start JAX, so the helper process does it, unless there is nothing to run.
    """
    module_name, _, attribute = name.partition(":")
    module_name = module_name.removesuffix(".py")
    arguments = name, module_name, attribute, path, use
    if stays_imported(module_name):
        return _import_and_use(*arguments)
    return in_helper(_import_and_use, *arguments)


def _import_and_use[Result](
    name: str, module_name: str, attribute: str, path: Sequence[str], use: Callable[[Function], Result]
) -> Result:
    with fresh_imports(path, {}):
        with blaming(name, None):
            module = _import_module(module_name, path)
            function = _find_function(module, module_name, attribute)
        return use(function)


def _import_module(name: str, path: Sequence[str]) -> ModuleType:
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        is_itself_missing = f"{name}.".startswith(f"{error.name}.")  # and not one that it imports
        if not is_itself_missing:
            raise
        file = f"{name.replace('.', '/')}.py"
        raise ContractError(f"there is no {file} in {path[0]}, and no such module is installed.") from None


def _find_function(module: ModuleType, module_name: str, attribute: str) -> Function:
    """Looks up a function in a module. Its name may have dots, as in "Class.method"."""
    function: Any = module
    for part in attribute.split("."):
        function = getattr(function, part, None)
    if callable(function):
        return function
    public = [name for name, value in vars(module).items() if callable(value) and not name.startswith("_")]
    advice = suggest(attribute, public) if public else ""
    file = getattr(module, "__file__", module_name)
    raise ContractError(f"{file} has no function {attribute}. {advice}")


def signature_of(function: Function) -> inspect.Signature:
    """Reads a signature whose annotations may name types that only a type checker imports."""
    return inspect.signature(function, annotation_format=annotationlib.Format.FORWARDREF)


def _leading_parameters(signature: inspect.Signature, role: str, function: Function) -> list[str]:
    """Returns the function's own names for the arguments that its role passes first."""
    arguments = _LEADING_ARGUMENTS[role]
    try:
        if role == "optimizer":
            bound = call_with_rate(signature.bind_partial, function, 0)
        else:
            bound = signature.bind_partial(*arguments)
    except TypeError:
        raise ContractError(f"it must take ({', '.join(arguments)}) first, and then its options.") from None
    return list(bound.arguments)


def _default_learning_rate(parameter: inspect.Parameter) -> float:
    """Returns the rate for a grid that gives none. A default of None means that updates are not scaled."""
    if parameter.default is None:
        return 1.0
    if isinstance(parameter.default, Real):
        return number(parameter.default)
    return _FALLBACK_LEARNING_RATE


def _as_option(parameter: inspect.Parameter) -> Option | None:
    """Returns the option that a parameter makes, or None if no grid could set it."""
    if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
        return None
    default = parameter.default
    is_annotated_float = parameter.annotation in (float, "float")
    if default is None or default is parameter.empty:
        absent = NoDefault.OPTIONAL if default is None else NoDefault.REQUIRED
        kind = float if is_annotated_float else object
        return Option(absent, kind, takes_int=not is_annotated_float)
    if isinstance(default, bool | str):
        return Option(default, type(default), takes_int=False)
    if not isinstance(default, Real):
        return None
    if not np.isfinite(float(default)):
        return Option(NoDefault.OPTIONAL, float, takes_int=False)
    return Option(number(default), float, takes_int=isinstance(default, Integral) and not is_annotated_float)


def _as_model_option(parameter: inspect.Parameter) -> Option | None:
    """Returns the option that a model's parameter makes. The MLP's names keep the MLP's notation."""
    option = _as_option(parameter)
    name, default = parameter.name, parameter.default
    has_default = default is not None and default is not parameter.empty
    if name == SHAPE_SETTING and has_default:
        return Option(hidden_layout(default), str, takes_int=False)
    if name in ("activation", "output_activation") and has_default and callable(default):
        return Option(NoDefault.OPTIONAL, str, takes_int=False)
    if name == WIDTH and option and option.takes_int:
        return option._replace(default=int(default) if has_default else option.default, kind=int)
    return option


def _is_shared(name: str, option: Option, role: str) -> bool:
    """Tells whether an option takes over the built-in setting of its name."""
    if name not in _SHARED_SETTINGS.get(role, ()):
        return False
    builtin_kind = GRID_KEYS[name].kind
    return option.kind in (builtin_kind, object) or (builtin_kind is int and option.takes_int)


def _can_be_setting(name: str, option: Option, role: str) -> bool:
    """Tells whether an option may have this name in a grid.

    If the name is taken, an option that can do without a value is left out, and any other is an error.
    """
    is_models_width = name == WIDTH and role == "model"
    if option.is_shared or is_models_width or name in YIELDING_SETTINGS or not _is_reserved(name):
        return True
    if option.default is NoDefault.OPTIONAL:
        return False
    hint = ": names that begin with train_, val_ or test_ are those of metrics" if is_metric(name) else ""
    raise ContractError(
        f'its argument "{name}" would become a setting, but that name means something else{hint}. '
        "Rename it, or call the function from one of your own."
    )


def _is_reserved(name: str) -> bool:
    """Tells whether a name is that of a key in a grid or of a column in the results."""
    return name in (*GRID_KEYS, *CELL_COLUMNS, *RUN_COLUMNS, "axes", "sample") or is_metric(name)


def _sanitize(name: str) -> str:
    """Drops the characters that a plug-in's name cannot have, such as the brackets of "<lambda>"."""
    return "".join(character for character in name if character.isalnum() or character in "._") or "_"


def _parse_text(value: Any) -> str:
    if not isinstance(value, str):
        raise ValueError(f"expected text, got {format_value(value)}.")
    return value


def _parse_scalar(value: Any) -> Any:
    """Parses a value of an option without a known type: as a number, a boolean or text, in that order."""
    for parse in (number, boolean):
        with contextlib.suppress(ValueError):
            return parse(value)
    return _parse_text(value)
