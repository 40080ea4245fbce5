"""`[sample]`: scrambled Sobol points, each of which gives several settings a value."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sweep._util.randomness import bit_stream
from sweep.settings.limits import MAX_CELLS, MAX_SEED
from sweep.settings.values import Parser, integer, number, shown

Quantile = Callable[[float], Any]  # from a point's coordinate, in [0, 1), to a value

CONTROLS: dict[str, Parser] = {"n": integer(1, MAX_CELLS), "seed": integer(0, MAX_SEED)}
_TOP = 1 - 2**-30  # the largest coordinate of a Sobol point
_DISTRIBUTION = re.compile(r"(uniform|loguniform|integers)\s*\(([^()]*)\)", re.IGNORECASE | re.ASCII)


@dataclass
class Sample:
    controls: dict[str, int]
    dimensions: list[str]  # sorted. One that is overridden keeps its place, so that the others stay put
    quantiles: dict[str, Quantile]

    def __len__(self) -> int:
        return self.controls["n"]

    def copy(self) -> Sample:
        return Sample(dict(self.controls), self.dimensions, dict(self.quantiles))

    def middle(self) -> dict[str, Any]:
        return {name: quantile(0.5) for name, quantile in self.quantiles.items()}

    def points(self, count: int) -> list[dict[str, Any]]:
        from scipy.stats import qmc  # slow to import

        rng = np.random.default_rng(bit_stream("sample", self.controls.get("seed", 0)))
        drawn = qmc.Sobol(len(self.dimensions), rng=rng).random_base2(math.ceil(math.log2(count)))
        places = {name: self.dimensions.index(name) for name in self.quantiles}
        return [
            {name: quantile(point[places[name]]) for name, quantile in self.quantiles.items()}
            for point in drawn[:count].tolist()
        ]


def is_distribution(value: Any) -> bool:
    return isinstance(value, str) and _DISTRIBUTION.fullmatch(value.strip()) is not None


def among(values: Sequence[Any]) -> Quantile:
    return lambda share: values[int(share * len(values))]


def distribution(text: str, parse: Parser, *, whole: bool) -> Quantile:
    """Values have the six digits that tables print, so that a printed cell can be run again exactly."""
    match = _DISTRIBUTION.fullmatch(text.strip())
    assert match is not None
    kind, bounds = match[1].lower(), [number(part.strip()) for part in match[2].split(",")]
    if len(bounds) != 2 or bounds[0] >= bounds[1]:
        raise ValueError(f"write {kind}(low, high) with low below high, not {shown(text)}.")
    low, high = bounds
    if kind == "loguniform" and low <= 0:
        raise ValueError("the ends of loguniform must be above 0.")
    if kind == "integers" and (low % 1 or high % 1):
        raise ValueError("the ends of integers must be whole numbers.")
    if not math.isfinite(high / low if kind == "loguniform" else high - low):
        raise ValueError(f"the ends of {shown(text)} are too far apart. Bring them closer.")

    def quantile(share: float) -> Any:
        value = low * (high / low) ** share if kind == "loguniform" else low + (high - low) * share
        if kind == "integers" or whole:
            return parse(math.floor(value) if kind == "integers" else round(value))
        # Rounding must not reach the upper end, which the setting may exclude.
        return parse(rounded if low <= (rounded := float(f"{value:.6g}")) < high else value)

    quantile(0.0), quantile(_TOP)  # both ends must suit the setting
    return quantile
