"""Shares out devices among a cluster's workers, several of which may see the same ones."""

import ctypes
import os
import socket
from collections.abc import Mapping, Sequence


def share_devices(
    seen: Mapping[str, Sequence[str]], held: Mapping[str, Sequence[int]], limit: int | None
) -> dict[str, list[int]]:
    """Gives each device to one worker, and returns each worker's as indexes into those that it sees.

    Every worker's first device is given out before any second, since dask-cuda lists a worker's own first.

    Args:
        seen: The ids of the devices that each worker sees, in its own order.
        held: The indexes that each worker has already. It keeps them, since it holds their memory.
        limit: The most devices for one worker.
    """
    shares = {worker: list(held[worker]) for worker in seen}
    taken = {seen[worker][index] for worker in seen for index in shares[worker]}
    candidates = sorted((index, worker) for worker in seen for index in range(len(seen[worker])))
    for index, worker in candidates:
        is_full = len(shares[worker]) == limit
        if not is_full and seen[worker][index] not in taken:
            shares[worker].append(index)
            taken.add(seen[worker][index])
    return shares


# The rest runs in the process that holds the devices.


def device_ids() -> list[str]:
    """Returns an id for each local device, which is the same in every process that sees that device."""
    import jax

    devices = jax.local_devices()
    if str(devices[0]).startswith("cuda"):
        return [_cuda_uuid(device.local_hardware_id) for device in devices]
    selection = sorted((name, value) for name, value in os.environ.items() if "_VISIBLE_" in name)
    return [f"{socket.gethostname()} {selection} {device.id}" for device in devices]


def _cuda_uuid(ordinal: int) -> str:
    """Asks the driver for a GPU's UUID. Its number will not do: under SLURM, each job may have a GPU 0."""
    driver = ctypes.CDLL("libcuda.so.1")
    device = ctypes.c_int()
    uuid = ctypes.create_string_buffer(16)
    status = driver.cuDeviceGet(ctypes.byref(device), ordinal) or driver.cuDeviceGetUuid_v2(uuid, device)
    if status:
        raise RuntimeError(f"The CUDA driver cannot identify GPU {ordinal}: error {status}.")
    return uuid.raw.hex()
