"""What a sweep trains on."""

from typing import NamedTuple


class Hardware(NamedTuple):
    platform: str  # cpu, gpu or tpu
    kind: str  # JAX's name for the device
    workers: int  # tiles in training at once
    memory: int  # bytes, for all workers together

    def __str__(self) -> str:
        if self.platform != "cpu":
            return self.kind
        return "1 CPU core" if self.workers == 1 else f"{self.workers} CPU cores"
