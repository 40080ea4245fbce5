"""Dropout from an integer hash of (seed, step, layer, row, unit), which is far cheaper than Threefry."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

_GOLDEN_RATIO = 0x9E3779B9  # spreads consecutive units over all 32 bits


class RowKey(NamedTuple):
    """Identifies the random numbers of one row in one training step."""

    seed: Array
    step: Array
    row: Array  # its place in the batch

    def for_jax(self) -> Array:
        """Returns a key for `jax.random`. Its two words only have to differ from those of other keys."""
        words = [_mix(_mix(self.seed + 1) ^ self.step), self.row + self.seed * jnp.uint32(_GOLDEN_RATIO)]
        return jax.random.wrap_key_data(jnp.stack(words), impl="threefry2x32")


def dropout(rate: Array, key: RowKey, layer: int, x: Array) -> Array:
    """Zeroes some of one row's units at random, and scales up the rest."""
    layer_bits = _mix(_mix(_mix(key.seed + 1) ^ key.step) + layer)
    units = jnp.arange(len(x), dtype=jnp.uint32)
    bits = _mix(_mix(layer_bits + key.row) ^ (units * jnp.uint32(_GOLDEN_RATIO)))
    is_kept = (bits >> 8).astype(jnp.int32) >= (rate * 2**24).astype(jnp.int32)
    return jnp.where(is_kept, x * (1 / (1 - rate)), 0)


def _mix(bits: Array) -> Array:
    """Applies MurmurHash3's finaliser, in which every input bit affects every output bit."""
    bits = (bits ^ (bits >> 16)) * jnp.uint32(0x85EBCA6B)
    bits = (bits ^ (bits >> 13)) * jnp.uint32(0xC2B2AE35)
    return bits ^ (bits >> 16)
