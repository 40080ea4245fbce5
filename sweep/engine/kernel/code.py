"""C++ statements in nested loops. Each value is computed once, outside the loops that do not change it."""

import contextlib
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field


class Unsupported(Exception):
    """The function does something that no kernel can be generated for."""


@dataclass(eq=False)
class Register:
    """A C++ variable, of which every thread has its own."""

    number: int
    ctype: str
    name: str
    depth: int  # how many loops it is defined in
    per_run: bool  # whether it may differ between runs
    per_thread: bool  # and between the threads of one run
    expression: str = ""  # its definition, until that has been written
    operands: Sequence[Register] = ()


@dataclass(eq=False)
class Read:
    """One operation's reading of shared memory. The next reads it anew, which is cheaper than keeping it."""

    per_run: bool


@dataclass
class _Scope:
    lines: list[str] = field(default_factory=list)
    known: dict[Hashable, Register] = field(default_factory=dict)


class Code:
    """A definition is written only when a statement needs it, so few values are alive at once."""

    def __init__(self) -> None:
        self.registers: list[Register] = []
        self._scopes = [_Scope()]

    @property
    def depth(self) -> int:
        return len(self._scopes) - 1

    @property
    def text(self) -> str:
        return "\n".join(self._scopes[0].lines)

    def named(self, ctype: str, name: str, *, per_run: bool = False, per_thread: bool = False) -> Register:
        """A literal, or a variable that the kernel has from its start."""
        known = self._scopes[0].known
        if name not in known:
            known[name] = self._add(Register(len(self.registers), ctype, name, 0, per_run, per_thread))
        return known[name]

    def define(self, ctype: str, template: str, *operands: Register, read: Read | None = None) -> Register:
        """The value of `template` with the operands' names filled in. A `read` stays in the current loop."""
        expression = template.format(*(operand.name for operand in operands))
        depth = max((operand.depth for operand in operands), default=0) if read is None else self.depth
        known, key = self._scopes[depth].known, (ctype, expression, read)
        if key not in known:
            number = len(self.registers)
            per_run = read.per_run if read else any(operand.per_run for operand in operands)
            per_thread = any(operand.per_thread for operand in operands)
            register = Register(number, ctype, f"v{number}", depth, per_run, per_thread, expression, operands)
            known[key] = self._add(register)
        return known[key]

    def variable(self, initial: Register, *, per_run: bool, per_thread: bool) -> Register:
        """Declares a variable in the current scope, to be assigned later."""
        number = len(self.registers)
        variable = self._add(Register(number, initial.ctype, f"v{number}", self.depth, per_run, per_thread))
        self.statement(f"{variable.ctype} {variable.name} = {{}};", initial)
        return variable

    def statement(self, template: str, *operands: Register, depth: int | None = None) -> None:
        """Writes a statement in the current loop, or else before it, at `depth`."""
        for operand in operands:
            self.write(operand)
        lines = self._scopes[self.depth if depth is None else depth].lines
        lines.append(template.format(*(operand.name for operand in operands)))

    def write(self, register: Register) -> None:
        """Writes a definition now, after those that it needs."""
        if register.expression:
            expression, register.expression = register.expression, ""
            for operand in register.operands:
                self.write(operand)
            self._scopes[register.depth].lines.append(f"{register.ctype} {register.name} = {expression};")

    @contextlib.contextmanager
    def loop(self) -> Iterator[None]:
        """Repeats what is written meanwhile, until a `break`."""
        self._scopes.append(_Scope())
        yield
        body = self._scopes.pop()
        self._scopes[-1].lines += ["#pragma unroll 1", "for (;;) {", *body.lines, "}"]

    def _add(self, register: Register) -> Register:
        self.registers.append(register)
        return register
