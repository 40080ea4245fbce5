"""Random search: `[sample]` draws scrambled Sobol points, and each gives several settings a value."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sweep._util.randomness import bit_stream
from sweep.settings.limits import MAX_CELLS, MAX_SEED
from sweep.settings.values import Parser, format_value, integer, split_call

Quantile = Callable[[float], Any]  # a quantile function: from a point's coordinate, in [0, 1), to a value

# The keys of [sample] that are no settings.
CONTROLS: dict[str, Parser] = {"n": integer(1, MAX_CELLS), "seed": integer(0, MAX_SEED)}
_MAX_COORDINATE = 1 - 2**-30  # of a Sobol point
_DISTRIBUTION = re.compile(r"(uniform|loguniform|integers)\s*\(([^()]*)\)", re.IGNORECASE | re.ASCII)


@dataclass
class Sample:
    """A grid's [sample] table. Its length is its number of points."""

    controls: dict[str, int]
    dimensions: list[str]  # sorted. An overridden setting stays here, so that the others keep their draws
    quantiles: dict[str, Quantile]  # of the settings that are still drawn

    def __len__(self) -> int:
        return self.controls["n"]

    def copy(self) -> Sample:
        return Sample(dict(self.controls), self.dimensions, dict(self.quantiles))

    def medians(self) -> dict[str, Any]:
        return {name: quantile(0.5) for name, quantile in self.quantiles.items()}

    def points(self, count: int) -> list[dict[str, Any]]:
        """Draws the settings of the first `count` points."""
        from scipy.stats import qmc  # slow to import

        rng = np.random.default_rng(bit_stream("sample", self.controls.get("seed", 0)))
        sobol = qmc.Sobol(len(self.dimensions), rng=rng)
        drawn = sobol.random_base2(math.ceil(math.log2(count)))
        dimension_of = {name: self.dimensions.index(name) for name in self.quantiles}
        return [
            {name: quantile(point[dimension_of[name]]) for name, quantile in self.quantiles.items()}
            for point in drawn[:count].tolist()
        ]


def is_distribution(value: Any) -> bool:
    return isinstance(value, str) and _DISTRIBUTION.fullmatch(value.strip()) is not None


def uniform_choice(values: Sequence[Any]) -> Quantile:
    """Returns the quantile function that makes each of these values equally likely."""
    return lambda coordinate: values[int(coordinate * len(values))]


def parse_distribution(text: str, parse: Parser, *, whole: bool) -> Quantile:
    """Parses text such as "loguniform(1e-4, 1e-1)" into a quantile function.

    Values are rounded to the six digits that tables print, so that a printed cell can be run again exactly.
    With `whole`, they are rounded to integers. `parse` is the parser of the setting that is drawn.
    """
    kind, bounds = split_call(_DISTRIBUTION, text)
    if len(bounds) != 2 or bounds[0] >= bounds[1]:
        raise ValueError(f"write {kind}(low, high) with low below high, not {format_value(text)}.")
    low, high = bounds
    if kind == "loguniform" and low <= 0:
        raise ValueError("the ends of loguniform must be above 0.")
    if kind == "integers" and (low % 1 or high % 1):
        raise ValueError("the ends of integers must be whole numbers.")
    span = high / low if kind == "loguniform" else high - low
    if not math.isfinite(span):
        raise ValueError(f"the ends of {format_value(text)} are too far apart. Bring them closer.")

    def quantile(coordinate: float) -> Any:
        value = low * span**coordinate if kind == "loguniform" else low + span * coordinate
        if kind == "integers":
            return parse(math.floor(value))
        if whole:
            return parse(round(value))
        rounded = float(f"{value:.6g}")
        # Rounding must not reach the upper end, which the setting may exclude.
        return parse(rounded if low <= rounded < high else value)

    # These raise unless the setting accepts both ends.
    quantile(0.0)
    quantile(_MAX_COORDINATE)
    return quantile
