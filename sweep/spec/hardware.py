"""What a sweep trains on."""

from collections.abc import Sequence
from typing import NamedTuple

PROCESS_BYTES = 400 << 20  # a worker's libraries and compiled programs
MOST_TILES_AT_ONCE = 12  # on one device


class Hardware(NamedTuple):
    platform: str  # cpu, gpu, tpu or virtual
    kind: str  # JAX's name for the device
    workers: int  # cores or devices
    memory: int  # bytes: of all cores together, or of each device
    multiprocessors: int = 132  # of a GPU. These defaults are an H100's
    shared_bytes: int = 227 << 10  # the most shared memory that a block of its threads can have

    @classmethod
    def together(cls, machines: Sequence[Hardware]) -> Hardware:
        """They must be of one platform."""
        platform, memories = machines[0].platform, [each.memory for each in machines]
        kinds = " or ".join(sorted({each.kind for each in machines}))
        count = sum(each.workers for each in machines)
        memory = sum(memories) if platform == "cpu" else min(memories)
        multiprocessors = min(each.multiprocessors for each in machines)
        return cls(
            platform, kinds, count, memory, multiprocessors, min(each.shared_bytes for each in machines)
        )

    def usable(self, tile_bytes: int, reserved: int = 0) -> int:
        """How many of its workers there is memory for, beside what the parent needs."""
        if self.platform != "cpu":
            return self.workers
        return min(self.workers, max(1, (self.memory - reserved) // (PROCESS_BYTES + tile_bytes)))

    def __str__(self) -> str:
        if self.platform == "cpu":
            return "1 CPU core" if self.workers == 1 else f"{self.workers} CPU cores"
        return self.kind if self.workers == 1 else f"{self.workers} x {self.kind}"
