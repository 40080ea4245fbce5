"""Hashes what a plug-in computes.

The hash is of the compiler's input. That covers every helper and captured value, and no comment or path.
"""

import hashlib
from collections.abc import Callable
from typing import Any

import jax

from sweep.plugins.collection import PluginInfo, fingerprint_of
from sweep.plugins.packing import Bound, Packed

_TRIAL_NAME = "<lambda>"  # it is in the text that is hashed


def lowered_text(trial: Callable[..., Any], *inputs: Any) -> str:
    """Returns the StableHLO of a trial, without the code that no result needs.

    That text is hashed into run ids. So a change to a trial retrains every run that has such a plug-in.
    """

    def with_arguments(*arguments: Any) -> Any:
        return arguments, trial(*arguments)  # as results too, so that each keeps its place

    with_arguments.__name__ = _TRIAL_NAME
    return jax.jit(with_arguments).trace(*inputs).lower(lowering_platforms=("cpu",)).as_text()


def hash_of(packed: Packed, code: str) -> str:
    if "callback" in code or "jax.const" in code:  # the program leaves out some Python, or some array
        code += packed.code_digest
    return hashlib.sha256(code.encode()).hexdigest()


def require_same_code(plugin: Bound, lower: Callable[[], str]) -> None:
    """Stops the sweep unless a new trial of a plug-in gives the code that its fingerprint stands for."""

    def rehash() -> str:
        return fingerprint_of(plugin.role, PluginInfo(hash_of(plugin.packed, lower()), plugin.traced, {}))

    plugin.require_same_hash(rehash, plugin.fingerprint, "a file, a library or a random number that it uses")
