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
        """Yields this block and all the named cases within it."""
        yield self
        for axis in self.axes.values():
            if axis.named:
                for case in axis.cases.values():
                    yield from case.walk()

    def all_axes(self) -> Iterator[Axis]:
        """Yields this block's axes and those nested in its cases."""
        for block in self.walk():
            yield from block.axes.values()

    def columns(self) -> set[str]:
        """Returns every setting and label that this block or its cases decide."""
        columns = set(self.settings)
        if self.sample:
            columns.update(self.sample.quantiles)
        for axis in self.axes.values():
            columns.update(axis.columns())
        return columns

    def copy(self) -> Block:
        """Returns a copy that overrides can change."""
        axes = {name: axis.copy() for name, axis in self.axes.items()}
        return Block(dict(self.settings), axes, self.sample.copy() if self.sample else None)

    def restricted_to(self, names: Set[str]) -> Block:
        """Drops the axes, and the sample, that decide none of these settings."""
        axes = {}
        for name, axis in self.axes.items():
            if axis.columns() & names:
                cases = {key: case.restricted_to(names) for key, case in axis.cases.items()}
                axes[name] = replace(axis, cases=cases)
        is_sampled = self.sample and self.sample.quantiles.keys() & names
        return Block(self.settings, axes, self.sample if is_sampled else None)

    def last_combination(self) -> Block:
        """Keeps only the last case of each axis, and the first sampled point."""
        axes = {}
        for name, axis in self.axes.items():
            last = next(key for key, case in reversed(axis.cases.items()) if case.count())
            axes[name] = replace(axis, cases={last: axis.cases[last].last_combination()})
        point = self.sample.points(1)[0] if self.sample else {}
        return Block(self.settings | point, axes)

    def enclosing_axes(self) -> dict[str, list[str]]:
        """Maps each column that a nested axis decides to the names of the axes around that one."""
        enclosing: dict[str, list[str]] = {}
        for axis in self.all_axes():
            for column in sorted(axis.nested_columns()):
                names = enclosing.setdefault(column, [])
                if axis.name not in names:
                    names.append(axis.name)
        return enclosing

    def count(self) -> int:
        """Counts the combinations, before equal cells are merged."""
        sizes = (sum(case.count() for case in axis.cases.values()) for axis in self.axes.values())
        return math.prod(sizes, start=len(self.sample) if self.sample else 1)


@dataclass(eq=False)
class Axis:
    """A list of values of one setting, or a table of named cases."""

    name: str
    cases: dict[Any, Block]  # by the setting's value, or by the case's name on a label axis
    named: bool  # written as a table of cases, not as a list of values
    is_label: bool = False  # its name is no setting, so it only labels its cases

    def columns(self) -> set[str]:
        """Returns every setting and label that this axis decides."""
        columns = {self.name}
        if self.named:
            for case in self.cases.values():
                columns.update(case.columns())
        return columns

    def nested_columns(self) -> set[str]:
        """Returns the settings and labels that axes within its cases decide."""
        columns: set[str] = set()
        if self.named:
            for case in self.cases.values():
                for inner in case.all_axes():
                    columns.update(inner.columns())
        return columns

    def copy(self) -> Axis:
        """Returns a copy that overrides can change.

        The cases of a list of values are never changed in place, so they are shared.
        """
        if not self.named:
            return replace(self)
        return replace(self, cases={key: case.copy() for key, case in self.cases.items()})
