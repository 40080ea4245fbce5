"""The source text of a user's function and its helpers, which the output folder keeps.

The rest of their modules is left out, and so are text constants outside functions. Those may be secrets.
"""

import ast
import contextlib
import dis
import inspect
import linecache
import textwrap
from collections.abc import Callable, Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

from sweep.plugins.description import named_values, reached_code
from sweep.plugins.modules import is_users_module

_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)


def source_of(function: Callable[..., Any]) -> str:
    """Returns the imports, numbers and definitions that a function uses, as far as they can be found."""
    header: list[str] = []
    definitions: list[str] = []
    for item in reached_code(function):
        with contextlib.suppress(OSError, TypeError, SyntaxError):  # it was typed at a prompt, or generated
            definitions.append(_class_text(item) if isinstance(item, type) else _function_text(item))
            if isinstance(item, FunctionType):
                header += filter(None, (_statement(*pair) for pair in named_values(item)))
    distinct = list(dict.fromkeys(reversed(definitions)))  # helpers first
    outermost = [text for text in distinct if not any(_is_within(text, other) for other in distinct)]
    if not outermost:
        return ""
    imports_first = sorted(set(header), key=lambda line: (" = " in line, line))
    return "\n\n\n".join(filter(None, ["\n".join(imports_first), *outermost])) + "\n"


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
            return textwrap.dedent("".join(lines[code.co_firstlineno - 1 : node.end_lineno])).rstrip()
        if isinstance(node, ast.Lambda) and code.co_name == "<lambda>" and _is_body_of(node, code):
            return ast.unparse(node)  # without the rest of its line
    raise OSError("The function is not in its file.")


def _class_text(cls: type) -> str:
    """Returns a class without its text constants."""
    [node] = ast.parse(textwrap.dedent(inspect.getsource(cls))).body
    assert isinstance(node, ast.ClassDef)
    for statement in node.body:
        if isinstance(statement, ast.Assign | ast.AnnAssign) and statement.value:
            constants = (part for part in ast.walk(statement.value) if isinstance(part, ast.Constant))
            for constant in constants:
                if isinstance(constant.value, str | bytes):
                    constant.value = ...
    return ast.unparse(node)


def _statement(name: str, value: Any) -> str | None:
    """Returns the line that gives a name its value, if that is a number, a module or a library's function."""
    if type(value) in (int, float, bool):
        return f"{name} = {value!r}"
    if isinstance(value, ModuleType):
        return f"import {name}" if name == value.__name__ else f"import {value.__name__} as {name}"
    module = getattr(value, "__module__", None)
    if callable(value) and module and not is_users_module(module) and getattr(value, "__name__", "") == name:
        return f"from {module} import {name}"
    return None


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
