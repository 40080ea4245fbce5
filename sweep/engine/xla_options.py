"""The compiler options that suit each platform and program."""

import functools
from collections.abc import Sequence
from typing import Any

import jax

_WIDE_VECTORS = ("xla_cpu_prefer_vector_width", 512)
# Library fusion speeds up batched matrix products, but makes lanes and evaluation up to ten times slower.
_NO_LIBRARY_FUSION = ("xla_cpu_experimental_ynn_fusion_type", "")
_INLINED_PRODUCTS = [
    _WIDE_VECTORS,
    _NO_LIBRARY_FUSION,
    ("xla_cpu_multi_thread_eigen", False),  # with the workers' flags, products become loops of XLA's own
    ("xla_backend_optimization_level", 1),  # a higher one unrolls short loops instead of vectorising them
    ("xla_disable_hlo_passes", "tree_reduction_rewriter,transpose-folding"),
]
# The whole loop as one CUDA graph, so that the host is not asked after every step whether to go on.
_LOOP_ON_GPU = ("xla_gpu_enable_command_buffer", "FUSION,CUBLAS,CUBLASLT,CUSTOM_CALL,WHILE,CONDITIONAL")
_SHORT_GRAPHS = ("xla_gpu_graph_min_graph_size", 1)
_NO_AUTOTUNING = ("xla_gpu_autotune_level", 0)  # it compiles and times many variants of each product
_OPTIONS: dict[tuple[str, str], list[tuple[str, Any]]] = {
    ("cpu", "lanes"): [_WIDE_VECTORS, _NO_LIBRARY_FUSION],
    ("cpu", "vmap"): [_WIDE_VECTORS],
    ("cpu", "serial"): _INLINED_PRODUCTS,
    ("cpu", "evaluation"): _INLINED_PRODUCTS,
    ("virtual", "lanes"): [_WIDE_VECTORS, _NO_LIBRARY_FUSION],
    ("gpu", "lanes"): [_LOOP_ON_GPU, _SHORT_GRAPHS],
    ("gpu", "vmap"): [_LOOP_ON_GPU, _SHORT_GRAPHS],
    ("gpu", "evaluation"): [_NO_AUTOTUNING],
}


def options_for(platform: str, use: str) -> dict[str, Any]:
    """Returns the compiler options for a layout, or for "evaluation"."""
    return known(_OPTIONS.get((platform, use), []))


def known(options: Sequence[tuple[str, Any]]) -> dict[str, Any]:
    """Leaves out the options that this XLA rejects."""
    if not options or are_known(*options):
        return dict(options)
    return dict(filter(are_known, options))


@functools.cache
def are_known(*options: tuple[str, Any]) -> bool:
    """Whether XLA accepts these options. One that has gone must cost speed, and not the sweep."""
    try:
        jax.jit(lambda: None, compiler_options=dict(options)).lower().compile()
    except jax.errors.JaxRuntimeError:
        return False
    return True
