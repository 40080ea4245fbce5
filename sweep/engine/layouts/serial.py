"""The `serial` layout: one run at a time, through all steps of a span, with products that XLA inlines.

It suits wide layers, or few runs, on a CPU. Vectors run along the last axis, so a wide layer has its units
there. A narrow layer would leave vectors half empty, so it is *transposed* and has its rows there.
"""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from sweep.engine.layouts.copies import with_vectorised_copies
from sweep.engine.layouts.dimensions import Dimension, Labelled, ProductDimensions, in_order_of_use
from sweep.engine.layouts.matrices import Matrices, inlined_dot
from sweep.engine.layouts.reordering import Ordering, Product, reordered
from sweep.engine.layouts.views import View
from sweep.engine.state import Batches, Runs, Span, State, TakeSteps, entry
from sweep.engine.training_rows import TrainingRows
from sweep.spec.products import VECTOR, cheapest_way
from sweep.spec.program import Program


def transform(take_steps: TakeSteps, program: Program) -> TakeSteps:
    take_steps = reordered(take_steps, CheapestProducts(program.config.transposed_from))

    def advance(state: State, runs: Runs, rows: TrainingRows, block: Batches, span: Array) -> State:
        def advance_run(index: Array, state: State) -> State:
            def put_back(whole: Array, part: Any) -> Array:
                return jax.lax.dynamic_update_index_in_dim(whole, part, index, 0)

            advanced = take_steps(entry(state, index), entry(runs, index), rows, block, span)
            return jax.tree.map(put_back, state, advanced)

        return jax.lax.fori_loop(jnp.uint32(0), Span(*span).n_live, advance_run, state)

    return advance


@dataclass(frozen=True)
class CheapestProducts(Ordering):
    """Orders a function of one run. Its products from number `transposed_from` on have their rows last."""

    transposed_from: int

    def order(self, products: list[ProductDimensions], results: list[Labelled]) -> list[Dimension]:
        return in_order_of_use(products, self.transposed_from)

    def multiply(self, product: Product) -> View | None:
        """Multiplies two matrices in the way that takes the fewest vector operations and transpositions."""
        matrices = Matrices.of(with_vectorised_copies(product, longest=2 * VECTOR))
        if matrices is None:
            return None
        way, _ = cheapest_way(*matrices.lengths, *matrices.forms)
        if way == "summed":
            flipped = matrices.flipped()
            return matrices.result((matrices.left()[:, None] * flipped.left()).sum(-1))
        if way == "plain":
            return matrices.result(inlined_dot(matrices.left(), matrices.right()))
        return _flipped_product(matrices.flipped())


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
