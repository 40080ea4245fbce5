"""The backend for a Dask cluster, whose workers may come and go."""

from __future__ import annotations

import contextlib
import logging
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import BrokenExecutor, CancelledError, Future, wait
from typing import TYPE_CHECKING, Any

import distributed

from sweep.errors import InputError, SweepError
from sweep.runtime.workers.dask_worker import DaskWorker
from sweep.runtime.workers.remote_backend import RemoteBackend, WorkerSlot, installation_mismatch
from sweep.runtime.workers.sharing import share_devices
from sweep.spec.hardware import Hardware

if TYPE_CHECKING:
    from sweep.planning.planner import Plan
    from sweep.runtime.workers.pool import Pool, Worker
    from sweep.runtime.workers.protocol import Outcome

_POLL_SECONDS = 1.0
_CONNECT_SECONDS = 15
_DISCONNECT_SECONDS = 5
_GRACE_SECONDS = 10  # how long the plan waits for slow or busy workers. They can still join later

_log = logging.getLogger("sweep")


class DaskBackend(RemoteBackend):
    """Trains on a Dask cluster, given as a client or as its scheduler's address.

    A Dask worker that joins is asked for its `WorkerInfo`, and on its answer is found usable or is refused.
    """

    def __init__(
        self, client: distributed.Client | str, pool: Pool, device: str | None, max_workers: int | None
    ) -> None:
        super().__init__(pool, device, max_workers)
        self._cleanup = contextlib.ExitStack()
        self._client = self._cleanup.enter_context(_connect(client)) if isinstance(client, str) else client
        self._last_poll = 0.0
        self._scale_up_task: distributed.Future | None = None

        # These go by each Dask worker's address.
        self._members: dict[str, DaskWorker] = {}
        self._usable: dict[str, Hardware] = {}
        self._refused: dict[str, str] = {}  # with the reason
        self._reported: set[str] = set()  # the refusals that the user knows of

    def hardware(self) -> Hardware:
        """Returns the hardware of the workers that are there, or else of the first to come.

        Accelerators go before CPUs.
        """
        self._wait_for_workers()
        platforms = [hardware.platform for hardware in self._usable.values()]
        platform = next((name for name in platforms if name != "cpu"), "cpu")
        chosen = {
            address: hardware for address, hardware in self._usable.items() if hardware.platform == platform
        }
        total = Hardware.together(list(chosen.values()))
        if platform == "cpu":
            return total
        shares = self._device_shares(list(chosen))
        return total._replace(workers=sum(map(len, shares.values())))

    def workers(self, plan: Plan) -> Sequence[Worker]:
        is_due = time.monotonic() - self._last_poll >= _POLL_SECONDS
        if is_due:
            self._poll_cluster()
        if is_due or not self._workers:
            self._refuse_other_platforms(plan.hardware)
            self._workers = self._assign_slots(plan)
            for address in self._refused.keys() - self._reported:
                _log.warning("The Dask worker %s is left out: %s", address, self._refused[address])
            self._reported = set(self._refused)
        return self._workers

    def outcomes(self, future: Future[Any]) -> list[Outcome]:
        try:
            return super().outcomes(future)
        except (CancelledError, distributed.KilledWorker) as error:
            with _require_scheduler(self._client):
                self._last_poll = 0  # it is worth finding out at once who is left
            raise BrokenExecutor from error

    def share(self, worker: Any, name: str, make: Callable[[], Any]) -> Any:
        return worker.executor.share(name, make)

    def halt(self) -> None:
        while self._members:
            _, member = self._members.popitem()
            member.release()

    def close(self) -> None:
        self.halt()
        self._scale_up_task = None
        self._cleanup.close()

    def _wait_for_workers(self) -> None:
        """Waits until a worker is usable, and the rest have answered or their grace period is over."""
        self._poll_cluster()
        deadline = time.monotonic() + _GRACE_SECONDS
        has_warned = False
        while not self._usable or (self._unanswered() and time.monotonic() < deadline):
            if self._refused and self._refused.keys() == self._members.keys():
                address, reason = min(self._refused.items())
                raise InputError(f"No Dask worker can be used. {address}: {reason}")
            answers = [self._members[address].info for address in self._unanswered()]
            if answers:
                wait(answers, _POLL_SECONDS)
                if time.monotonic() > deadline and not self._usable and not has_warned:
                    _log.warning("Waiting for a Dask worker to be free.")
                    has_warned = True
            else:
                time.sleep(_POLL_SECONDS / 4)
            self._poll_cluster()

    def _refuse_other_platforms(self, planned: Hardware) -> None:
        for address, hardware in list(self._usable.items()):
            if hardware.platform != planned.platform:
                self._refused[address] = f"the sweep was planned for {planned}, and it has {hardware}."
                del self._usable[address]

    def _assign_slots(self, plan: Plan) -> list[Worker]:
        """Gives a slot to each core or device that lacks one, and returns all slots."""
        indexes: Mapping[str, Sequence[int]]
        if plan.hardware.platform == "cpu":
            indexes = {
                address: range(hardware.usable(plan.tile_bytes)) for address, hardware in self._usable.items()
            }
        else:
            indexes = self._device_shares(list(self._usable))
        slots: list[Worker] = []
        for address in self._usable:
            member = self._members[address]
            for index in indexes[address]:
                slots.append(member.slots.setdefault(index, WorkerSlot(member, self._device, index)))
        return slots

    def _device_shares(self, addresses: list[str]) -> dict[str, list[int]]:
        seen = {address: self._members[address].device_ids for address in addresses}
        held = {address: list(self._members[address].slots) for address in addresses}
        return share_devices(seen, held, self._max_workers)

    def _unanswered(self) -> set[str]:
        return self._members.keys() - self._usable.keys() - self._refused.keys()

    def _poll_cluster(self) -> None:
        """Takes note of the workers that have joined, left or answered.

        A worker that Dask has paused for its memory, or is retiring, counts as gone.
        """
        self._last_poll = time.monotonic()
        with _require_scheduler(self._client):
            workers = self._client.sync(self._client.scheduler.identity, n_workers=-1)["workers"]
            present = {address for address, metadata in workers.items() if metadata["status"] == "running"}
            for address in self._members.keys() - present:
                self._members.pop(address).release()
                self._usable.pop(address, None)
                self._refused.pop(address, None)
            for address in present - self._members.keys():
                self._members[address] = DaskWorker(self._client, address, self._device)
            if present:
                self._scale_up_task = None
            elif self._scale_up_task is None:
                _log.warning("Waiting for a worker to join the Dask cluster.")
                # An adaptive cluster grows only for a task.
                self._scale_up_task = self._client.submit(int, pure=False)
        for address in self._unanswered():
            if self._members[address].info.done():
                self._admit_or_refuse(address)

    def _admit_or_refuse(self, address: str) -> None:
        member = self._members[address]
        try:
            info = member.info.result()
        except CancelledError, distributed.KilledWorker:
            del self._members[address]  # it is asked again if it is still there
        except InputError as error:
            self._refused[address] = str(error)
        except Exception as error:
            fix = "sweep must be installed on the Dask scheduler and on every worker."
            self._refused[address] = f"{fix} {type(error).__name__}: {error}"
        else:
            mismatch = installation_mismatch(info.installation)
            if mismatch:
                self._refused[address] = mismatch
            else:
                member.device_ids = info.device_ids
                self._usable[address] = self._limit_workers(info.hardware)


@contextlib.contextmanager
def _connect(address: str) -> Iterator[distributed.Client]:
    """Opens a client for a scheduler. Its log is off, since it has a long traceback for a lost scheduler."""
    try:
        client = distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except ValueError as error:
        raise InputError(f"scheduler: expected an address such as tcp://HOST:8786. {error}") from None
    except OSError as error:
        raise SweepError(f"Cannot reach a Dask scheduler at {address}. {error}") from None
    client_log = logging.getLogger("distributed.client")
    previous_level = client_log.level
    client_log.setLevel(logging.CRITICAL)
    try:
        yield client
    finally:
        with contextlib.suppress(OSError):
            client.close(timeout=_DISCONNECT_SECONDS)
        client_log.setLevel(previous_level)


@contextlib.contextmanager
def _require_scheduler(client: distributed.Client) -> Iterator[None]:
    """Raises a `SweepError` if the scheduler is gone before the block, or is lost within it."""
    try:
        if client.status != "running":
            raise OSError(f"The client is {client.status}.")
        yield
    except (OSError, RuntimeError, AttributeError) as error:
        raise SweepError(
            f"The Dask scheduler has gone. Finished runs are stored: run again to go on. {error}"
        ) from error
