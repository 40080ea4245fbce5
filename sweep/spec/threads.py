"""How GPU threads share a run. The planner estimates with this, and the kernel layout follows it."""

from sweep._util.integers import ceil_div

WARP = 32
QUAD = 4  # words that one instruction reads from shared memory


def block_threads(run_threads: int) -> int:
    """Returns the threads in a block. A run that fills more than a warp has a block to itself."""
    return max(run_threads, WARP)


def row_threads(columns: int, run_threads: int) -> int:
    """Returns how many threads share a row of an array. Whole quads keep the next row aligned."""
    return min(run_threads, columns if columns <= 2 else ceil_div(columns, QUAD) * QUAD)
