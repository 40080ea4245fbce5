"""A grid as written: settings and axes, whose cases hold settings and axes of their own."""

import math
from collections.abc import Iterator, Set
from dataclasses import dataclass, field, replace
from typing import Any

from sweep.grid.sample import Sample


@dataclass(slots=True)
class Block:
    """The top level of a grid, or one case of an axis."""

    settings: dict[str, Any] = field(default_factory=dict)
    axes: dict[str, Axis] = field(default_factory=dict)
    sample: Sample | None = None  # only at the top level

    def walk(self) -> Iterator[Block]:
        """This block and all the named cases within it."""
        yield self
        for axis in self.axes.values():
            if axis.named:
                for case in axis.cases.values():
                    yield from case.walk()

    def all_axes(self) -> Iterator[Axis]:
        return (axis for block in self.walk() for axis in block.axes.values())

    def columns(self) -> set[str]:
        """Every setting and label that this block or its cases decide."""
        sampled = self.sample.quantiles if self.sample else ()
        return {*self.settings, *sampled}.union(*(axis.columns() for axis in self.axes.values()))

    def copy(self) -> Block:
        """The cases of a list of values are never changed, so they are shared."""
        axes = {
            name: replace(axis, cases={key: case.copy() for key, case in axis.cases.items()})
            if axis.named
            else replace(axis)
            for name, axis in self.axes.items()
        }
        return Block(dict(self.settings), axes, self.sample.copy() if self.sample else None)

    def varying(self, names: Set[str]) -> Block:
        """Without the axes and the sample that decide none of these settings."""
        axes = {
            name: replace(axis, cases={key: case.varying(names) for key, case in axis.cases.items()})
            for name, axis in self.axes.items()
            if axis.columns() & names
        }
        is_sampled = self.sample and self.sample.quantiles.keys() & names
        return Block(self.settings, axes, self.sample if is_sampled else None)

    def last(self) -> Block:
        """With only the last case of each axis, and the first sampled point."""
        axes = {}
        for name, axis in self.axes.items():
            key, case = next((key, case) for key, case in reversed(axis.cases.items()) if case.count())
            axes[name] = replace(axis, cases={key: case.last()})
        return Block(self.settings | (self.sample.points(1)[0] if self.sample else {}), axes)

    def nesting(self) -> dict[str, list[str]]:
        """For each column that an axis within a named case decides, the axes above it."""
        above: dict[str, list[str]] = {}
        for axis in (axis for axis in self.all_axes() if axis.named):
            inner = (each for case in axis.cases.values() for each in case.all_axes())
            for column in sorted({column for each in inner for column in each.columns()}):
                above[column] = [*dict.fromkeys([*above.get(column, []), axis.name])]
        return above

    def count(self) -> int:
        """Combinations, before equal cells are merged."""
        sizes = (sum(case.count() for case in axis.cases.values()) for axis in self.axes.values())
        return math.prod(sizes, start=len(self.sample) if self.sample else 1)


@dataclass(eq=False)
class Axis:
    name: str
    cases: dict[Any, Block]  # by the setting's value, or by the case's name on a label axis
    named: bool  # written as a table of cases, not as a list of values
    is_label: bool = False

    def columns(self) -> set[str]:
        """Every setting and label that this axis decides."""
        return {self.name}.union(*(case.columns() for case in self.cases.values() if self.named))
