"""Builds the C++ statements of a kernel's body.

Each value is computed once, outside the loops that do not change it.
"""

import contextlib
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field


class Unsupported(Exception):
    """The function does something that no kernel can be generated for."""


@dataclass(eq=False)
class Register:
    """A C++ variable, of which every thread has its own copy."""

    number: int  # its index in `CodeBuilder.registers`
    ctype: str
    name: str
    depth: int  # how many loops it is defined in
    per_run: bool  # whether it may differ between runs
    per_thread: bool  # whether it may differ between the threads of one run
    expression: str = ""  # its definition, until that has been emitted
    operands: Sequence[Register] = ()


@dataclass(eq=False)
class SharedRead:
    """Identifies one operation's reading of shared memory.

    The next operation reads the same words again, which is cheaper than keeping them in registers.
    """

    per_run: bool


@dataclass
class _Scope:
    """The body of the kernel, or of one loop in it."""

    lines: list[str] = field(default_factory=list)
    defined: dict[Hashable, Register] = field(default_factory=dict)


class CodeBuilder:
    """Collects definitions and statements in nested loops.

    A definition is emitted only when a statement needs it, so few values are alive at once.
    """

    def __init__(self) -> None:
        self.registers: list[Register] = []
        self._scopes = [_Scope()]

    @property
    def depth(self) -> int:
        """How many loops are open."""
        return len(self._scopes) - 1

    @property
    def text(self) -> str:
        return "\n".join(self._scopes[0].lines)

    def symbol(self, ctype: str, name: str, *, per_run: bool = False, per_thread: bool = False) -> Register:
        """Returns a register that needs no definition: a literal, or a variable that already exists."""
        defined = self._scopes[0].defined
        if name not in defined:
            defined[name] = self._add(Register(len(self.registers), ctype, name, 0, per_run, per_thread))
        return defined[name]

    def define(
        self, ctype: str, template: str, *operands: Register, read: SharedRead | None = None
    ) -> Register:
        """Returns a register for the expression `template`, with the operands' names filled in.

        Equal expressions share a register, which is hoisted as far as its operands allow. A `read` of shared
        memory stays in the current loop.
        """
        expression = template.format(*(operand.name for operand in operands))
        depth = self.depth if read else max((operand.depth for operand in operands), default=0)
        defined = self._scopes[depth].defined
        key = (ctype, expression, read)
        if key not in defined:
            number = len(self.registers)
            per_run = read.per_run if read else any(operand.per_run for operand in operands)
            per_thread = any(operand.per_thread for operand in operands)
            register = Register(number, ctype, f"v{number}", depth, per_run, per_thread, expression, operands)
            defined[key] = self._add(register)
        return defined[key]

    def declare(self, initial: Register, *, per_run: bool, per_thread: bool) -> Register:
        """Declares a variable in the current loop, which later statements may assign to."""
        number = len(self.registers)
        variable = self._add(Register(number, initial.ctype, f"v{number}", self.depth, per_run, per_thread))
        self.emit(f"{variable.ctype} {variable.name} = {{}};", initial)
        return variable

    def emit(self, template: str, *operands: Register, depth: int | None = None) -> None:
        """Emits a statement in the current loop, or before it in the enclosing scope at `depth`."""
        for operand in operands:
            self.emit_definition(operand)
        scope = self._scopes[self.depth if depth is None else depth]
        scope.lines.append(template.format(*(operand.name for operand in operands)))

    def emit_definition(self, register: Register) -> None:
        """Emits a register's definition if it is still pending, after the definitions that it needs."""
        expression = register.expression
        if not expression:
            return
        register.expression = ""
        for operand in register.operands:
            self.emit_definition(operand)
        self._scopes[register.depth].lines.append(f"{register.ctype} {register.name} = {expression};")

    @contextlib.contextmanager
    def loop(self) -> Iterator[None]:
        """Wraps what is emitted inside the `with` block in a loop, which runs until a `break`."""
        self._scopes.append(_Scope())
        yield
        body = self._scopes.pop()
        self._scopes[-1].lines += ["#pragma unroll 1", "for (;;) {", *body.lines, "}"]

    def _add(self, register: Register) -> Register:
        self.registers.append(register)
        return register
