"""The `lanes` layout: runs are the last axis of every array, so each lane of a vector holds another run.

It suits many narrow networks. `jax.vmap` maps the step over the runs, and its jaxpr is then reordered.
So a primitive without a rule is done just as under `vmap`.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from sweep.engine.expansions import MOST_UNROLLED, expanded
from sweep.engine.layouts import lookups
from sweep.engine.layouts.copies import with_vectorised_copies
from sweep.engine.layouts.dimensions import Dimension, Labelled, ProductDimensions, in_order_of_use
from sweep.engine.layouts.ordering import Ordering, Product, Reduction
from sweep.engine.layouts.reordering import reordered
from sweep.engine.layouts.sines import with_fast_sines
from sweep.engine.layouts.unrolling import unrolled
from sweep.engine.layouts.views import View
from sweep.engine.layouts.vmap import over_runs
from sweep.engine.state import TakeSteps
from sweep.spec.products import VECTOR
from sweep.spec.program import Program

RUN_AXIS = -1
_MOST_PLAIN_AXES = 3  # of a result, such as rows, units and runs, for which LLVM unrolls the reduction itself


def transform(take_steps: TakeSteps, program: Program) -> TakeSteps:
    return in_lanes(take_steps, functools.partial(over_runs, axis=RUN_AXIS), program.platform == "cpu")


def in_lanes(function: Callable[..., Any], vmap: Callable[[Any], Any], is_on_cpu: bool) -> Callable[..., Any]:
    """Maps a function of one run with `vmap`, which must put runs last, and keeps them last throughout."""
    # Convolutions must go before mapping, which would merge their features with the runs.
    mapped = vmap(expanded(function, most_unrolled=MOST_UNROLLED))
    mapped = expanded(mapped)  # it has made a scatter of each update of a slice
    if not is_on_cpu:
        return reordered(mapped, RunsLast(is_on_cpu))
    mapped = expanded(mapped, {"gather": lookups.gather, "scatter-add": lookups.scatter_add})
    return with_fast_sines(reordered(mapped, RunsLast(is_on_cpu)))


@dataclass(frozen=True)
class RunsLast(Ordering):
    """Orders a function whose results have their runs on the last axis."""

    is_on_cpu: bool

    def order(self, products: list[ProductDimensions], results: list[Labelled]) -> list[Dimension]:
        runs = [result.last for result in results if result.last]
        return in_order_of_use(products, results) + runs

    def multiply(self, product: Product) -> View:
        """Multiplies elementwise and sums, which XLA fuses into loops over whole vectors of runs."""
        if self.is_on_cpu:
            product = with_vectorised_copies(product, longest=5 * VECTOR)
        return self.reduce(Reduction.of(product))

    def reduce(self, reduction: Reduction) -> View:
        is_plain = len(reduction.reduced) <= 1 and len(reduction.kept) <= _MOST_PLAIN_AXES
        return unrolled(reduction) if self.is_on_cpu and not is_plain else reduction.at_once()
