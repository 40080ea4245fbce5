"""The source text of a user's function and its helpers, which the output folder keeps.

The rest of their modules is left out, and so are text constants outside functions. Those may be secrets.
"""

import ast
import contextlib
import dis
import functools
import inspect
import linecache
import math
import re
import sys
import tokenize
from collections.abc import Callable, Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

from sweep.plugins.description import named_values, reached_code
from sweep.plugins.modules import is_users_module

_MOST_NUMBERS = 64  # in a value that is kept. More are data
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)


def source_of(function: Callable[..., Any]) -> str:
    """Returns the imports, numbers and definitions that a function uses, as far as they can be found."""
    definitions: dict[str, tuple[str, int]] = {}  # each with its place
    header = set(_partial_arguments(function))
    for item in reached_code(function):
        with contextlib.suppress(
            OSError, TypeError, SyntaxError, tokenize.TokenError
        ):  # it was typed at a prompt, or generated
            text = _class_text(item) if isinstance(item, type) else _function_text(item)
            used = _values_used(item, text)  # which also shows that the text parses
            definitions[text] = _place(item)
            for name, value in used.items():
                header.update(_statements(name, value, text))
    in_order = sorted(definitions, key=definitions.__getitem__)
    named = {line.partition(" = ")[2] for line in header}  # lambdas
    outermost = [text for text in in_order if not any(_is_within(text, other) for other in in_order)]
    if not outermost:
        return ""
    imports_first = sorted(header, key=lambda line: (" = " in line, line))
    parts = ["\n".join(imports_first), *(text for text in outermost if text not in named)]
    return "\n\n\n".join(filter(None, parts)) + "\n"


def _place(item: FunctionType | type) -> tuple[str, int]:
    """Returns a definition's module and line, so that it can stand after those that it needs."""
    line = vars(item).get("__firstlineno__", 0) if isinstance(item, type) else item.__code__.co_firstlineno
    return item.__module__ or "", line


def _values_used(item: FunctionType | type, text: str) -> dict[str, Any]:
    """Returns the global and captured values that a definition names, also in its defaults and decorators."""
    module = sys.modules.get(item.__module__)
    scope = item.__globals__ if isinstance(item, FunctionType) else vars(module) if module else {}
    names = (node.id for node in _outside_functions(ast.parse(text)) if isinstance(node, ast.Name))
    values = {name: scope[name] for name in names if name in scope}
    if isinstance(item, FunctionType):
        values.update(named_values(item))
        for name, variable in zip(item.__code__.co_freevars, item.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):  # not yet assigned
                values[name] = variable.cell_contents
    return values


def _outside_functions(node: ast.AST) -> Iterator[ast.AST]:
    """Yields a node and all within it, but for the bodies of functions."""
    yield node
    body = node.body if isinstance(node, _DEFINITIONS) else []
    for child in ast.iter_child_nodes(node):
        if child is not body and not (isinstance(body, list) and child in body):
            yield from _outside_functions(child)


def _function_text(function: FunctionType) -> str:
    """Cuts a function out of its file. Raises OSError if the file no longer has the code that runs."""
    code = function.__code__
    linecache.checkcache(code.co_filename)
    lines = linecache.getlines(code.co_filename, function.__globals__)
    text = "".join(lines)
    tree = ast.parse(text)
    nodes = [node for node in ast.walk(tree) if isinstance(node, _DEFINITIONS)]
    if not any(_instructions(other) == _instructions(code) for other in _compiled_at(tree, code)):
        raise OSError("The function has been edited since it was imported.")
    starting_there = [node for node in nodes if _first_line(node) == code.co_firstlineno]
    for node in reversed(starting_there):  # of lambdas within each other, the innermost first
        if not isinstance(node, ast.Lambda) and node.name == code.co_name:
            return _unindented(lines[code.co_firstlineno - 1 : node.end_lineno])
        if isinstance(node, ast.Lambda) and code.co_name == "<lambda>" and _is_body_of(node, code):
            return ast.unparse(node)  # without the rest of its line
    raise OSError("The function is not in its file.")


def _unindented(lines: list[str]) -> str:
    """Takes a definition's indent off those of its lines that have it. A comment or a string may not."""
    indent = lines[0].removesuffix(lines[0].lstrip()) if lines else ""
    return "".join(line.removeprefix(indent) for line in lines).rstrip()


def _class_text(cls: type) -> str:
    """Returns a class without the text constants that are not part of a method."""
    lines, _ = inspect.getsourcelines(cls)
    tree = ast.parse(_unindented(lines))
    if [getattr(node, "name", None) for node in tree.body] != [cls.__name__]:
        raise OSError("The class has moved since it was imported.")
    methods = (node for node in ast.walk(tree) if isinstance(node, _DEFINITIONS))
    of_methods = {part for method in methods for part in ast.walk(method)}
    for node in ast.walk(tree):
        if isinstance(node, ast.Constant) and isinstance(node.value, str | bytes) and node not in of_methods:
            node.value = "..."
    return ast.unparse(tree)


def _statements(name: str, value: Any, text: str) -> Iterator[str]:
    """Yields the lines that give a name in `text` its value: numbers, a module or a function."""
    numbers = _as_numbers(value)
    module = getattr(value, "__module__", None)
    if numbers:
        yield f"{name} = {numbers}"
        if numbers.startswith("numpy"):
            yield "import numpy"
    elif isinstance(value, ModuleType):
        yield f"import {name}" if name == value.__name__ else f"import {value.__name__} as {name}"
        if is_users_module(value.__name__):
            for attribute in re.findall(rf"\b{name}\.(\w+)", text):
                numbers = _as_numbers(vars(value).get(attribute))
                if numbers:
                    yield f"# {name}.{attribute} = {numbers}"
    elif callable(value) and module and not is_users_module(module):
        if getattr(value, "__name__", "") == name:
            yield f"from {module} import {name}"
    elif isinstance(value, FunctionType) and value.__name__ == "<lambda>":
        yield f"{name} = {_function_text(value)}"


def _partial_arguments(function: Any) -> Iterator[str]:
    """Yields a comment for each number that a `functools.partial` gives."""
    while isinstance(function, functools.partial):
        for name, value in [*enumerate(function.args), *function.keywords.items()]:
            if _as_numbers(value):
                yield f"# argument {name} = {_as_numbers(value)}"
        function = function.func


def _as_numbers(value: Any) -> str | None:
    """Spells a number, or a few of them in tuples, lists, dicts or an array. Anything else gives None."""
    if hasattr(value, "__array__") and hasattr(value, "dtype") and not isinstance(value, type):
        is_few = value.size <= _MOST_NUMBERS and getattr(value.dtype, "kind", "O") in "biuf"
        if not is_few:
            return None
        return f"numpy.array({value.tolist()})" if value.ndim else repr(value.item())
    return repr(value) if 0 < _count_numbers(value, depth=3) <= _MOST_NUMBERS else None


def _count_numbers(value: Any, depth: int) -> float:
    """Counts the numbers in plain containers, or returns infinity if they hold anything else."""
    if type(value) in (int, float, bool):
        return 1
    if type(value) not in (tuple, list, dict) or not depth or len(value) > _MOST_NUMBERS:
        return math.inf
    if type(value) is dict and not all(type(key) is str and key.isidentifier() for key in value):
        return math.inf
    items = value.values() if type(value) is dict else value
    return sum(_count_numbers(item, depth - 1) for item in items)


def _is_within(text: str, other: str) -> bool:
    """Tells whether a definition is part of another, as a method or an inner function is."""
    wanted = ast.unparse(ast.parse(text))
    parts = (node for node in ast.walk(ast.parse(other)) if isinstance(node, _DEFINITIONS))
    return text != other and any(ast.unparse(node) == wanted for node in parts)


def _first_line(node: ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda) -> int:
    return min(part.lineno for part in [node, *getattr(node, "decorator_list", [])])


def _is_body_of(node: ast.Lambda, code: CodeType) -> bool:
    """Tells a lambda from others on its line, by where its body ends."""
    ends = {(line, column) for _, line, _, column in code.co_positions()}
    return (node.body.end_lineno, node.body.end_col_offset) in ends


def _compiled_at(tree: ast.Module, like: CodeType) -> Iterator[CodeType]:
    """Yields the code in a file that starts at the same line as some other code."""
    codes = [compile(tree, like.co_filename, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)]
    for code in codes:  # the list grows meanwhile
        codes += [constant for constant in code.co_consts if isinstance(constant, CodeType)]
        if code.co_firstlineno == like.co_firstlineno:
            yield code


def _instructions(code: CodeType) -> list[Any]:
    """Lists what code does, without what differs when a notebook compiles its statements one by one."""
    return [
        _instructions(step.argval) if isinstance(step.argval, CodeType) else (step.opname, step.argval)
        for step in dis.get_instructions(code)
        if step.opname not in ("PUSH_NULL", "EXTENDED_ARG") and step.jump_target is None
    ]
