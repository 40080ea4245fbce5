"""The `lanes` layout: runs are the last axis of every array, so each lane of a vector holds another run.

It suits many narrow networks. `jax.vmap` maps the step over the runs, and its jaxpr is then reordered.
So a primitive without a rule is done just as under `vmap`.
"""

from dataclasses import dataclass

from sweep.engine.layouts.copies import with_vectorised_copies
from sweep.engine.layouts.dimensions import Dimension, Labelled, ProductDimensions, in_order_of_use
from sweep.engine.layouts.reordering import Ordering, Product, reordered
from sweep.engine.layouts.views import View
from sweep.engine.layouts.vmap import over_runs
from sweep.engine.state import TakeSteps
from sweep.spec.products import VECTOR
from sweep.spec.program import Program

RUN_AXIS = -1


def transform(take_steps: TakeSteps, program: Program) -> TakeSteps:
    return reordered(over_runs(take_steps, RUN_AXIS), RunsLast(is_on_cpu=program.platform == "cpu"))


@dataclass(frozen=True)
class RunsLast(Ordering):
    """Orders a function whose results have their runs on the last axis."""

    is_on_cpu: bool

    def order(self, products: list[ProductDimensions], results: list[Labelled]) -> list[Dimension]:
        runs = [result.last for result in results if result.last]
        return in_order_of_use(products) + runs

    def multiply(self, product: Product) -> View:
        """Multiplies elementwise and sums, which XLA fuses into loops over whole vectors of runs."""
        if self.is_on_cpu:
            product = with_vectorised_copies(product, longest=4 * VECTOR)
        left = product.left.materialize(product.order)
        right = product.right.materialize(product.order)
        n_axes = len(product.shape)
        summed = [place for place, axis in enumerate(product.order) if axis >= n_axes]
        kept = tuple(axis for axis in product.order if axis < n_axes)
        return View((left * right).sum(summed), kept, product.shape)
