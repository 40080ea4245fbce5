"""Makes a CPU copy the rows of a batch in whole vectors, before it multiplies them."""

from dataclasses import replace

import jax.numpy as jnp

from sweep.engine.layouts.ordering import Product
from sweep.engine.layouts.views import View
from sweep.spec.products import VECTOR


def with_vectorised_copies(product: Product, longest: int) -> Product:
    """Puts arithmetic that changes no number on each factor that has just been copied.

    LLVM copies a last axis of up to `longest` numbers one by one, unless there is work to do on it.
    """

    def vectorised(factor: View) -> View:
        array = factor.array
        if not (factor.is_copy and factor.axes and VECTOR <= array.shape[-1] <= longest):
            return factor
        most = jnp.finfo(array.dtype).max
        return replace(factor, array=jnp.where(jnp.isfinite(array), jnp.clip(array, -most, most), array))

    return product._replace(left=vectorised(product.left), right=vectorised(product.right))
