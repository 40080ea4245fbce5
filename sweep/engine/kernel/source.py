"""The CUDA C++ of a kernel that applies a function of one run to many runs."""

import importlib.resources
import math
import string
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple

from jax.interpreters.partial_eval import dce_jaxpr

from sweep.engine.interpreter import replayed
from sweep.engine.kernel.memory import Stored
from sweep.engine.kernel.rules import Translator
from sweep.engine.kernel.threads import Threads, ctype_of
from sweep.planning.kernels import block_threads

KERNEL_NAME = "apply"

# Threads past the last run repeat it and store nothing. They cannot leave, since others wait for them.
_KERNEL = string.Template("""\
#define RUN_THREADS $threads
#define BLOCK_THREADS $block_threads
$prelude
TABLE table[] = {$table};

KERNEL $name($parameters, int n_runs) {
const unsigned thread = threadIdx.x % RUN_THREADS;
const long long place = (blockIdx.x * (long long)BLOCK_THREADS + threadIdx.x) / RUN_THREADS;
const bool is_live = place < n_runs;
const long long run = is_live ? place : n_runs - 1;
unsigned* const shared = (unsigned*)(block_memory + threadIdx.x / RUN_THREADS * (RUN_THREADS / 4));
$body
}
""")


class Source(NamedTuple):
    """Its kernel takes a pointer for each argument and each result, and then the number of runs."""

    text: str
    threads: int  # for each run
    shared_bytes: int  # for each block

    @property
    def block_threads(self) -> int:
        return block_threads(self.threads)

    def blocks(self, n_runs: int) -> int:
        return -(-n_runs * self.threads // self.block_threads)


def generate(traced: Any, is_per_run: Sequence[bool], n_threads: int) -> Source:
    """Translates the jaxpr of one run. Its results, and the arguments that are per run, have runs first.

    Raises:
        Unsupported: If the jaxpr has an operation without a rule.
    """
    threads = Threads(n_threads)
    parameters: list[str] = []
    code, translator = threads.code, Translator(threads)
    run = code.named("long long", "run", per_run=True)

    def parameter(qualifier: str, aval: Any, has_runs: bool) -> Stored:
        ctype = ctype_of(aval.dtype)
        pointer = code.named(f"{qualifier}{ctype}*", f"array{len(parameters)}")
        parameters.append(f"{pointer.ctype} __restrict__ {pointer.name}")
        if has_runs:
            pointer = code.define(pointer.ctype, f"{{}} + {{}} * {math.prod(aval.shape)}", pointer, run)
        return Stored.whole(pointer, ctype, aval.shape)

    arguments = [parameter("const ", *pair) for pair in zip(traced.in_avals, is_per_run, strict=True)]
    values = replayed(_without_dead_code(traced), arguments, translator)
    for array, aval in zip(translator.arrays(values, traced.jaxpr.outvars), traced.out_avals, strict=True):
        parameter("", aval, True).store(threads, array, code.named("bool", "is_live"))

    text = _KERNEL.substitute(
        threads=n_threads,
        block_threads=block_threads(n_threads),
        prelude=importlib.resources.files(__package__).joinpath("prelude.h").read_text(encoding="utf-8"),
        table=", ".join(f"{word}u" for word in threads.table or [0]),
        name=KERNEL_NAME,
        parameters=", ".join(parameters),
        body=code.text,
    )
    return Source(text, n_threads, threads.shared_bytes)


def _without_dead_code(traced: Any) -> Any:
    jaxpr, _ = dce_jaxpr(traced.jaxpr, [True] * len(traced.out_avals), instantiate=True)
    return SimpleNamespace(jaxpr=jaxpr, consts=traced.consts)
