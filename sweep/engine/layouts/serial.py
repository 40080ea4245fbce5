"""The `serial` layout: one run at a time, through all steps of a span, with products that XLA inlines.

It suits wide layers, or few runs, on a CPU. Vectors run along the last axis, so a wide layer has its units
there. A narrow layer would leave vectors half empty, so it is *transposed* and has its rows there.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from sweep.engine.expansions import MOST_UNROLLED, expanded
from sweep.engine.layouts.copies import with_vectorised_copies
from sweep.engine.layouts.dimensions import Dimension, Labelled, ProductDimensions, in_order_of_use
from sweep.engine.layouts.matrices import Matrices, inlined_dot
from sweep.engine.layouts.ordering import Ordering, Product, Reduction
from sweep.engine.layouts.reordering import reordered
from sweep.engine.layouts.sines import with_fast_sines
from sweep.engine.layouts.unrolling import unrolled
from sweep.engine.layouts.views import View
from sweep.engine.state import Batches, Runs, Span, State, TakeSteps, entry
from sweep.engine.training_rows import TrainingRows
from sweep.spec.products import VECTOR, cheapest_way
from sweep.spec.program import Program


def transform(take_steps: TakeSteps, program: Program) -> TakeSteps:
    take_steps = for_one_run(take_steps, program.config.transposed_from)

    def advance(state: State, runs: Runs, rows: TrainingRows, block: Batches, span: Array) -> State:
        def advance_run(index: Array, state: State) -> State:
            def put_back(whole: Array, part: Any) -> Array:
                return jax.lax.dynamic_update_index_in_dim(whole, part, index, 0)

            advanced = take_steps(entry(state, index), entry(runs, index), rows, block, span)
            return jax.tree.map(put_back, state, advanced)

        return jax.lax.fori_loop(jnp.uint32(0), Span(*span).n_live, advance_run, state)

    return advance


def for_one_run(function: Callable[..., Any], transposed_from: int) -> Callable[..., Any]:
    simpler = expanded(function, most_unrolled=MOST_UNROLLED)
    return with_fast_sines(reordered(simpler, CheapestProducts(transposed_from)))


@dataclass(frozen=True)
class CheapestProducts(Ordering):
    """Orders a function of one run. Its products from number `transposed_from` on have their rows last."""

    transposed_from: int

    def order(self, products: list[ProductDimensions], results: list[Labelled]) -> list[Dimension]:
        return in_order_of_use(products, results, self.transposed_from)

    def multiply(self, product: Product) -> View | None:
        """Multiplies two matrices in the way that takes the fewest vector operations and transpositions."""
        matrices = Matrices.of(with_vectorised_copies(product, longest=2 * VECTOR))
        if matrices is None:
            return unrolled(Reduction.of(product))
        way, _ = cheapest_way(*matrices.lengths, *matrices.forms)
        if way == "summed":
            flipped = matrices.flipped()
            return matrices.result((matrices.left()[..., None, :] * flipped.left()[..., None, :, :]).sum(-1))
        if way == "plain":
            return matrices.result(inlined_dot(matrices.left(), matrices.right()))
        return _flipped_product(matrices.flipped())

    def reduce(self, reduction: Reduction) -> View:
        is_nested = len(reduction.reduced) > 1 and reduction.order[-1] in reduction.kept
        return unrolled(reduction) if is_nested else reduction.at_once()


def _flipped_product(flipped: Matrices) -> View:
    """Multiplies the transposes, with a factor and the result negated, or XLA would undo the flip.

    A factor that is moved anyway takes the sign.
    """
    left, right = flipped.left(), flipped.right()
    m, _, n = flipped.lengths
    if min(m, n) == 1:  # the result needs no transposition, so there is nothing to undo
        return flipped.result(inlined_dot(left, right))
    if flipped.forms[0] == "transposed":
        return flipped.result(-inlined_dot(-left, right))
    return flipped.result(-inlined_dot(left, -right))
