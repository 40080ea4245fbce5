"""JAX's random keys. A kernel holds an array of keys as their 32-bit words, on one more axis at the end."""

from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import JaxprEqn

from sweep.engine.layouts.kernel.code import Unsupported

# Primitives that a key's generator implements with integer arithmetic.
GENERATOR_CALLS = ("random_seed", "random_fold_in", "random_split", "random_bits")


def is_key(aval: Any) -> bool:
    return bool(jnp.issubdtype(aval.dtype, jax.dtypes.prng_key))


def trace_generator(equation: JaxprEqn) -> Any:
    """Returns a jaxpr that does one of `GENERATOR_CALLS` on words. It is traced from JAX's own generator."""
    name = equation.primitive.name
    params = equation.params
    variables: list[Any] = [*equation.invars, *equation.outvars]
    generator = next(variable.aval.dtype._impl for variable in variables if is_key(variable.aval))
    if params.get("num_streams") not in (None, 1):
        raise Unsupported("it draws several streams at once")

    def split(key: Any) -> Any:
        return generator.split(key, params["shape"]).reshape(-1, len(key))

    def draw(key: Any) -> Any:
        return generator.random_bits(key, params["bit_width"], params["shape"]).ravel()

    function, signature = {
        "random_seed": (generator.seed, "()->(word)"),
        "random_fold_in": (generator.fold_in, "(word),()->(word)"),
        "random_split": (split, "(word)->(key,word)"),
        "random_bits": (draw, "(word)->(number)"),
    }[name]

    def as_words(aval: Any) -> jax.ShapeDtypeStruct:
        if is_key(aval):
            return jax.ShapeDtypeStruct((*aval.shape, *generator.key_shape), jnp.uint32)
        return jax.ShapeDtypeStruct(aval.shape, aval.dtype)

    *operands, result = (as_words(variable.aval) for variable in variables)

    def on_words(*words: Any) -> Any:
        return jnp.vectorize(function, signature=signature)(*words).reshape(result.shape)

    return jax.make_jaxpr(on_words)(*operands)
