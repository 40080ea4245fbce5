"""Generates the CUDA C++ of a kernel that applies a function of one run to many runs."""

import importlib.resources
import math
import string
from collections.abc import Sequence
from typing import Any, NamedTuple

from sweep.engine.layouts.kernel.memory import InMemory
from sweep.engine.layouts.kernel.threads import Threads, ctype_of
from sweep.engine.layouts.kernel.translator import Translator
from sweep.spec.threads import block_threads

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
    """A kernel's source code, and what a launch of it needs.

    The kernel takes a pointer for each argument and each result, and then the number of runs.
    """

    text: str
    threads: int  # for each run
    shared_bytes: int  # for each block

    @property
    def block_threads(self) -> int:
        return block_threads(self.threads)

    def n_blocks(self, n_runs: int) -> int:
        return -(-n_runs * self.threads // self.block_threads)


def generate(traced: Any, is_per_run: Sequence[bool], n_threads: int) -> Source:
    """Translates the jaxpr of one run into a kernel that gives each run `n_threads` threads.

    The kernel's results, and the arguments that are per run, have runs as their first axis.

    Raises:
        Unsupported: If the jaxpr has an operation without a rule, or its kernel would be too large.
    """
    threads = Threads(n_threads)
    code = threads.code
    run = code.symbol("long long", "run", per_run=True)
    parameters: list[str] = []

    def add_parameter(qualifier: str, aval: Any, *, per_run: bool) -> InMemory:
        """Adds a pointer to the kernel's signature, and returns a view of this run's part of its array."""
        ctype = ctype_of(aval.dtype)
        pointer = code.symbol(f"{qualifier}{ctype}*", f"array{len(parameters)}")
        parameters.append(f"{pointer.ctype} __restrict__ {pointer.name}")
        if per_run:
            pointer = code.define(pointer.ctype, f"{{}} + {{}} * {math.prod(aval.shape)}", pointer, run)
        return InMemory.contiguous(pointer, ctype, aval.shape)

    arguments = [
        add_parameter("const ", aval, per_run=per_run)
        for aval, per_run in zip(traced.in_avals, is_per_run, strict=True)
    ]
    results = Translator(threads).inline(traced, arguments)
    for result, aval in zip(results, traced.out_avals, strict=True):
        output = add_parameter("", aval, per_run=True)
        output.store(threads, result, condition=code.symbol("bool", "is_live"))

    text = _KERNEL.substitute(
        threads=n_threads,
        block_threads=block_threads(n_threads),
        prelude=importlib.resources.files(__package__).joinpath("prelude.h").read_text(encoding="utf-8"),
        table=", ".join(f"{word}u" for word in threads.table or [0]),  # C++ has no empty arrays
        name=KERNEL_NAME,
        parameters=", ".join(parameters),
        body=code.text,
    )
    return Source(text, n_threads, threads.shared_bytes)
