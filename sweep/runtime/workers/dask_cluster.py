"""The workers of a Dask cluster, which may come and go."""

from __future__ import annotations

import contextlib
import logging
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import BrokenExecutor, CancelledError, Future, wait
from typing import TYPE_CHECKING, Any, NamedTuple

import dask
import distributed

from sweep.errors import InputError, SweepError
from sweep.runtime.workers import remote
from sweep.runtime.workers.backend import Calls, RemoteBackend, WorkerSlot, mismatch
from sweep.runtime.workers.sharing import share_devices
from sweep.spec.hardware import Hardware

if TYPE_CHECKING:
    from sweep.planning.planner import Plan
    from sweep.runtime.workers.pool import Worker
    from sweep.runtime.workers.protocol import Outcome

_ROLL_CALL_SECONDS = 1.0
_CONNECT_SECONDS = 15
_GRACE_SECONDS = 10  # that the plan waits for slow or busy workers. They can still join later

_log = logging.getLogger("sweep")


class Introduction(NamedTuple):
    """What a Dask worker says of itself."""

    installation: dict[str, str]
    hardware: Hardware
    device_ids: list[str]  # empty on a CPU


class Machine:
    """One Dask worker. Its calls go to it alone, so they are cancelled when it leaves."""

    def __init__(self, client: distributed.Client, address: str, device: str | None) -> None:
        self._client, self._address = client, address
        self._executor = client.get_executor(pure=False, workers=[address])
        self._shared: dict[str, distributed.Future] = {}
        self._calls = Calls()
        self.device_ids: list[str] = []
        self.seats: dict[int, WorkerSlot] = {}  # by the number of the core or device
        self.answer: Future[Introduction] = self.submit(_introduce, device)

    def submit(self, function: Callable[..., Any], /, *arguments: Any) -> Future[Any]:
        with dask.config.set({"distributed.admin.large-graph-warning-threshold": 1 << 60}):
            return self._calls.add(self._executor.submit(_without_a_thread, function, *arguments))

    def share(self, name: str, make: Callable[[], Any]) -> distributed.Future | None:
        """Sent once, for all of its cores. None if it has just left."""
        if name not in self._shared or self._shared[name].status != "finished":
            try:
                [self._shared[name]] = self._client.scatter([make()], [self._address], hash=False, timeout=2)
            except OSError:
                return None
        return self._shared[name]

    def dismiss(self) -> None:
        self._calls.cancel()
        self._shared, self.seats, self.answer = {}, {}, Future()  # Dask keeps what a future refers to


class Cluster(RemoteBackend):
    def __init__(self, client: distributed.Client | str, *others: Any) -> None:
        """`client` may be a scheduler's address."""
        super().__init__(*others)
        self._own = contextlib.ExitStack()
        self._client = self._own.enter_context(_connected(client)) if isinstance(client, str) else client
        self._machines: dict[str, Machine] = {}
        self._able: dict[str, Hardware] = {}
        self._refused: dict[str, str] = {}
        self._told: set[str] = set()  # of those, the ones that the user knows of
        self._called = 0.0
        self._wish: distributed.Future | None = None

    def hardware(self) -> Hardware:
        """Of the workers that are there, or else of the first to come. Accelerators go before CPUs."""
        self._call_roll()
        deadline, is_told = time.monotonic() + _GRACE_SECONDS, False
        while not self._able or (self._unanswered() and time.monotonic() < deadline):
            if self._refused and self._refused.keys() == self._machines.keys():
                raise InputError("No Dask worker can be used. {}: {}".format(*min(self._refused.items())))
            if answers := [self._machines[address].answer for address in self._unanswered()]:
                wait(answers, _ROLL_CALL_SECONDS)
                if time.monotonic() > deadline and not self._able and not is_told:
                    _log.warning("Waiting for a Dask worker to be free.")
                    is_told = True
            else:
                time.sleep(_ROLL_CALL_SECONDS / 4)
            self._call_roll()
        platform = max((each.platform for each in self._able.values()), key=lambda name: name != "cpu")
        machines = {address: found for address, found in self._able.items() if found.platform == platform}
        hardware = Hardware.together([*machines.values()])
        if platform == "cpu":
            return hardware
        shares = self._device_shares([*machines])
        return hardware._replace(workers=sum(map(len, shares.values())))

    def workers(self, plan: Plan) -> Sequence[Worker]:
        is_due = time.monotonic() - self._called >= _ROLL_CALL_SECONDS
        if is_due:
            self._call_roll()
        if is_due or not self._hired:
            for address, found in [*self._able.items()]:
                if found.platform != plan.hardware.platform:
                    self._refused[address] = f"the sweep was planned for {plan.hardware}, and it has {found}."
                    del self._able[address]
            self._hired = self._seat_workers(plan)
            for address in self._refused.keys() - self._told:
                _log.warning("The Dask worker %s is left out: %s", address, self._refused[address])
            self._told = {*self._refused}
        return self._hired

    def outcomes(self, future: Future[Any]) -> list[Outcome]:
        try:
            return super().outcomes(future)
        except (CancelledError, distributed.KilledWorker) as error:
            with _reaching(self._client):
                self._called = 0  # it is worth finding out at once who is left
            raise BrokenExecutor from error

    def share(self, worker: Any, name: str, make: Callable[[], Any]) -> Any:
        return worker.executor.share(name, make)

    def halt(self) -> None:
        while self._machines:
            self._machines.popitem()[1].dismiss()

    def close(self) -> None:
        self.halt()
        self._wish = None
        self._own.close()

    def _seat_workers(self, plan: Plan) -> list[Worker]:
        """Gives a seat to each core or device that lacks one, and returns all seats."""
        numbers: Mapping[str, Sequence[int]]
        if plan.hardware.platform == "cpu":
            numbers = {address: range(found.usable(plan.tile_bytes)) for address, found in self._able.items()}
        else:
            numbers = self._device_shares([*self._able])
        seats: list[Worker] = []
        for address in self._able:
            machine = self._machines[address]
            for number in numbers[address]:
                seats.append(machine.seats.setdefault(number, WorkerSlot(machine, self._device, number)))
        return seats

    def _device_shares(self, addresses: list[str]) -> dict[str, list[int]]:
        seen = {address: self._machines[address].device_ids for address in addresses}
        held = {address: [*self._machines[address].seats] for address in addresses}
        return share_devices(seen, held, self._limit)

    def _unanswered(self) -> set[str]:
        return self._machines.keys() - self._able.keys() - self._refused.keys()

    def _call_roll(self) -> None:
        """A worker that Dask has paused for its memory, or is retiring, counts as gone."""
        self._called = time.monotonic()
        with _reaching(self._client):
            workers = self._client.sync(self._client.scheduler.identity, n_workers=-1)["workers"]
            present = {address for address, about in workers.items() if about["status"] == "running"}
            for address in self._machines.keys() - present:
                self._machines.pop(address).dismiss()
                self._able.pop(address, None)
                self._refused.pop(address, None)
            for address in present - self._machines.keys():
                self._machines[address] = Machine(self._client, address, self._device)
            if not present and self._wish is None:
                _log.warning("Waiting for a worker to join the Dask cluster.")
                self._wish = self._client.submit(int, pure=False)  # an adaptive cluster grows only for a task
            self._wish = None if present else self._wish
        for address in self._unanswered():
            if self._machines[address].answer.done():
                self._hear(address)

    def _hear(self, address: str) -> None:
        try:
            installation, found, device_ids = self._machines[address].answer.result()
        except CancelledError, distributed.KilledWorker:
            del self._machines[address]  # it is asked again if it is still there
        except InputError as error:
            self._refused[address] = str(error)
        except Exception as error:
            fix = "sweep must be installed on the Dask scheduler and on every worker."
            self._refused[address] = f"{fix} {type(error).__name__}: {error}"
        else:
            if fault := mismatch(installation):
                self._refused[address] = fault
            else:
                self._machines[address].device_ids = device_ids
                self._able[address] = found._replace(workers=min(found.workers, self._limit or found.workers))


@contextlib.contextmanager
def _connected(address: str) -> Iterator[distributed.Client]:
    """Its log is off, since it has a long traceback for a lost scheduler."""
    try:
        client = distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except ValueError as error:
        raise InputError(f"scheduler: expected an address such as tcp://HOST:8786. {error}") from None
    except OSError as error:
        raise SweepError(f"Cannot reach a Dask scheduler at {address}. {error}") from None
    level = (log := logging.getLogger("distributed.client")).level
    log.setLevel(logging.CRITICAL)
    try:
        yield client
    finally:
        with contextlib.suppress(OSError):
            client.close(timeout=5)
        log.setLevel(level)


@contextlib.contextmanager
def _reaching(client: distributed.Client) -> Iterator[None]:
    try:
        if client.status != "running":
            raise OSError(f"The client is {client.status}.")
        yield
    except (OSError, RuntimeError, AttributeError) as error:
        raise SweepError(
            f"The Dask scheduler has gone. Finished runs are stored: run again to go on. {error}"
        ) from error


# The rest runs in a Dask worker.


def _without_a_thread(function: Callable[..., Any], *arguments: Any) -> Any:
    """The call only waits for another process, so Dask may start the next."""
    distributed.secede()
    return function(*arguments)


def _introduce(device: str | None) -> Introduction:
    worker = distributed.get_worker()
    found = remote.describe(device, worker.state.nthreads)
    if found.platform != "cpu":
        return Introduction(remote.installation(), found, remote.identify_devices(device))
    memory = worker.memory_manager.memory_limit or found.memory
    return Introduction(remote.installation(), found._replace(memory=memory), [])
