"""Worker processes, here or on a cluster: the parent's handles on them, and what they run.

Training never happens in the caller's process, nor in a Dask worker's. The fastest XLA flags can be set only
before JAX starts, the caller's own JAX stays as it was, and a worker can be stopped at once.
"""

from sweep.runtime.workers.pool import stop_workers, warm_pool

__all__ = ["stop_workers", "warm_pool"]
