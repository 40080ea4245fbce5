"""Builds the C++ statements of a kernel's body.

Each value is computed once, outside the loops that do not change it.
"""

import contextlib
import functools
import re
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field

# The size of code is counted in simple operations. The compiler inlines a function, which so counts as many.
_MAX_SIZE = 12_000  # NVRTC takes up to 8 s for this, and 45 s for twice as much
_MAX_UNROLLED_SIZE = 4000  # of a loop
_FUNCTION_SIZES = {"threefry": 60, **dict.fromkeys(("sinf", "cosf", "tanf", "powf", "fmodf"), 40)}
_MATH_FUNCTION_SIZE = 6  # of the others in C's math library


class Unsupported(Exception):
    """The function does something that no kernel can be generated for."""

    primitive: str | None = None  # the innermost one that was being translated

    def __str__(self) -> str:
        reason = super().__str__()
        if self.primitive is None or f'"{self.primitive}"' in reason:
            return reason
        return f'{reason}, at the operation "{self.primitive}"'


@contextlib.contextmanager
def blaming(primitive: str) -> Iterator[None]:
    """Has a refusal inside the `with` block name a primitive, unless it already names one."""
    try:
        yield
    except Unsupported as refusal:
        refusal.primitive = refusal.primitive or primitive
        raise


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
        self._size = 0
        self._elements: dict[Register, tuple[Register, int]] = {}  # the C++ array and index that each reads

    @property
    def depth(self) -> int:
        """How many loops are open."""
        return len(self._scopes) - 1

    @property
    def text(self) -> str:
        return "\n".join(self._scopes[0].lines)

    def require_room(self, size: int) -> None:
        """Raises `Unsupported` if the code would be too long with so many more operations."""
        if self._size + size > _MAX_SIZE:
            raise Unsupported("its code would take too long to compile")

    def grow(self, size: int) -> None:
        """Counts so many more operations."""
        self.require_room(size)
        self._size += size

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
            self.grow(_size_of(template))
            number = len(self.registers)
            per_run = read.per_run if read else any(operand.per_run for operand in operands)
            per_thread = any(operand.per_thread for operand in operands)
            register = Register(number, ctype, f"v{number}", depth, per_run, per_thread, expression, operands)
            defined[key] = self._add(register)
        return defined[key]

    def declare(self, initial: Register, *, per_run: bool, per_thread: bool) -> Register:
        """Declares a variable in the current loop, which later statements may assign to."""
        variable = self._variable(initial.ctype, self.depth, per_run=per_run, per_thread=per_thread)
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
        pending = [register]
        while pending:  # a chain of definitions can be too long for recursion
            register = pending[-1]
            needed = next((operand for operand in register.operands if operand.expression), None)
            if needed:
                pending.append(needed)
                continue
            pending.pop()
            if register.expression:
                line = f"{register.ctype} {register.name} = {register.expression};"
                self._scopes[register.depth].lines.append(line)
                register.expression = ""

    @contextlib.contextmanager
    def loop(self) -> Iterator[None]:
        """Wraps what is emitted inside the `with` block in a loop, which runs until a `break`."""
        self._scopes.append(_Scope())
        yield
        self._close_loop("for (;;)", is_unrolled=False)

    @contextlib.contextmanager
    def counted_loop(self, length: int, *, reverse: bool) -> Iterator[Register]:
        """Wraps what is emitted inside the `with` block in a loop over `range(length)`, and yields its index.

        The compiler is asked to unroll a short loop, so that the arrays it indexes can stay in registers.
        """
        self._scopes.append(_Scope())
        index = self._variable("int", self.depth, per_run=False, per_thread=False)
        size_before = self._size
        yield index
        body_size = self._size - size_before
        unrolling_size = (length - 1) * body_size
        is_unrolled = length * body_size <= _MAX_UNROLLED_SIZE and self._size + unrolling_size < _MAX_SIZE / 2
        if is_unrolled:
            self.grow(unrolling_size)
        header = (
            "for (int {0} = {1} - 1; {0} >= 0; {0}--)" if reverse else "for (int {0} = 0; {0} < {1}; {0}++)"
        )
        self._close_loop(header.format(index.name, length), is_unrolled)

    def record(self, value: Register, index: Register, length: int) -> Register:
        """Returns a C++ array, declared before a counted loop, that collects a value of each iteration."""
        array = self._variable(
            value.ctype, index.depth - 1, per_run=value.per_run, per_thread=value.per_thread
        )
        self.emit(f"{array.ctype} {array.name}[{length}];", depth=array.depth)
        self.emit("{}[{}] = {};", array, index, value)
        return array

    def array_of(self, elements: Sequence[Register]) -> Register:
        """Returns a C++ array of some values. Those that an earlier loop has recorded are not copied."""
        origins = [self._elements.get(element) for element in elements]
        if origins[0] and origins == [(origins[0][0], index) for index in range(len(elements))]:
            return origins[0][0]
        self.grow(len(elements))
        array = self._variable(
            elements[0].ctype,
            max(element.depth for element in elements),
            per_run=any(element.per_run for element in elements),
            per_thread=any(element.per_thread for element in elements),
        )
        blanks = ", ".join([f"{array.ctype}({{}})"] * len(elements))
        self.emit(f"{array.ctype} {array.name}[] = {{{{{blanks}}}}};", *elements, depth=array.depth)
        return array

    def element(self, array: Register, index: Register | int) -> Register:
        """Returns a register for an element of a C++ array."""
        if isinstance(index, Register):
            return self.define(array.ctype, "{}[{}]", array, index)
        element = self.define(array.ctype, f"{{}}[{index}]", array)
        self._elements[element] = array, index
        return element

    def _close_loop(self, header: str, is_unrolled: bool) -> None:
        body = self._scopes.pop()
        pragma = "#pragma unroll" if is_unrolled else "#pragma unroll 1"
        self._scopes[-1].lines += [pragma, header + " {", *body.lines, "}"]

    def _variable(self, ctype: str, depth: int, *, per_run: bool, per_thread: bool) -> Register:
        number = len(self.registers)
        return self._add(Register(number, ctype, f"v{number}", depth, per_run, per_thread))

    def _add(self, register: Register) -> Register:
        self.registers.append(register)
        return register


@functools.lru_cache(1024)
def _size_of(template: str) -> int:
    """Estimates how many simple operations an expression compiles to."""
    if re.search(r"{}\.\w", template):  # it only names a part of another register
        return 0
    functions = re.findall(r"(\w+f|threefry)\(", template)
    calls = sum(_FUNCTION_SIZES.get(name, _MATH_FUNCTION_SIZE) for name in functions)
    return max(1, calls + template.count(" * "))
