"""What a sweep trains on."""

from collections.abc import Sequence
from typing import NamedTuple

PROCESS_BYTES = 400 << 20  # a worker's libraries and compiled programs
MOST_TILES_AT_ONCE = 12  # on one device


class Hardware(NamedTuple):
    """Some cores or devices of one kind."""

    platform: str  # cpu, gpu, tpu or virtual
    kind: str  # JAX's name for the device
    workers: int  # cores or devices
    memory: int  # bytes: of all cores together, or of each device
    multiprocessors: int = 132  # of a GPU. These defaults are an H100's
    shared_bytes: int = 227 << 10  # the most shared memory that a block of its threads can have

    @classmethod
    def together(cls, machines: Sequence[Hardware]) -> Hardware:
        """Adds up machines of one platform."""
        platform = machines[0].platform
        memories = [machine.memory for machine in machines]
        return cls(
            platform,
            kind=" or ".join(sorted({machine.kind for machine in machines})),
            workers=sum(machine.workers for machine in machines),
            memory=sum(memories) if platform == "cpu" else min(memories),
            multiprocessors=min(machine.multiprocessors for machine in machines),
            shared_bytes=min(machine.shared_bytes for machine in machines),
        )

    def usable(self, tile_bytes: int, reserved: int = 0) -> int:
        """Counts the workers that there is memory for, beside the `reserved` bytes of the parent."""
        if self.platform != "cpu":
            return self.workers
        return min(self.workers, max(1, (self.memory - reserved) // (PROCESS_BYTES + tile_bytes)))

    def __str__(self) -> str:
        if self.platform == "cpu":
            return "1 CPU core" if self.workers == 1 else f"{self.workers} CPU cores"
        return self.kind if self.workers == 1 else f"{self.workers} x {self.kind}"
