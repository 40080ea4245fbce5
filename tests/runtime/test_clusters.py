"""Dask clusters on loopback, and other executors. Workers have another folder than the caller."""

import ctypes
import multiprocessing
import os
import signal
import textwrap
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import MagicMock

import numpy as np
import pytest
from frames import assert_same_runs
from services import dask_cluster, ended, started, until
from tables import customers

import sweep
from sweep.plugins.packing import Packed
from sweep.runtime import scheduler
from sweep.runtime.workers import remote
from sweep.runtime.workers.opening import open_backend
from sweep.runtime.workers.pool import Pool
from sweep.runtime.workers.sharing import device_ids, share_devices

SIGNALS = {"task": "multifrequency", "n_train": 50, "n_test": 20, "hidden": 3, "seeds": 3}
SIGNALS |= {"axes": {"epochs": [1, 2, 3, 4, 5, 6]}}
TABLE = {"data": customers(), "target": "churn", "folds": 2, "hidden": 3, "axes": SIGNALS["axes"]}


def run(grid, out, executor=None, **options):
    return sweep.run(grid, out=out, executor=executor, progress=False, **{"device": "cpu", **options})


def check_same(grid, out, executor, **options):
    far = run(grid, out / "far", executor, **options)
    assert_same_runs(far, run(grid, out / "near"), rtol=1e-5)


@pytest.fixture(scope="module")
def client():
    with dask_cluster(1, threads=2) as client:
        yield client


def test_tables_and_plugins_are_sent_once(client, monkeypatch, tmp_path):
    levels = np.linspace(0, 1, 100_000)
    sent, sizes = [], []
    scatter = client.scatter
    send = scheduler._Scheduler._send
    monkeypatch.setattr(
        client, "scatter", lambda data, *rest, **more: sent.extend(data) or scatter(data, *rest, **more)
    )
    monkeypatch.setattr(
        scheduler._Scheduler, "_send", lambda *given: sizes.append(len(given[1].request.tile)) or send(*given)
    )
    monkeypatch.setattr(scheduler, "_SLICE_SECONDS", 0)
    check_same(
        {**TABLE, "activation": lambda x: x * float(levels.mean())}, tmp_path, client.get_executor(pure=False)
    )
    assert sorted(isinstance(value, Packed) for value in sent) == [False, False, True]
    assert len(sizes) > 12 and max(sizes) < 20_000
    until(lambda: not any(client.has_what().values()))  # and then let go of


def test_plugins_need_no_shared_disk(client, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    np.savetxt("shape.txt", np.linspace(0, 1, 9))
    (tmp_path / "space/inner").mkdir(parents=True)
    (tmp_path / "space/inner/__init__.py").write_text("from . import late")
    (tmp_path / "space/inner/late.py").write_text("SHIFT = 0.1")
    (tmp_path / "mine.py").write_text(
        textwrap.dedent("""
        import os
        import numpy as np

        def act(x):
            import space.inner
            return x + space.inner.late.SHIFT

        def task(rng, source="rng"):
            x = rng.normal(size=9)
            y = np.loadtxt("shape.txt") if source == "file" else x * (2 + len(os.environ.get(source, "")))
            return x, y, x, y
        """)
    )
    monkeypatch.setenv("ONLY_HERE", "yes")
    grid = {"task": "mine:task", "activation": "mine:act", "epochs": 2, "seeds": 4}
    grid["axes"] = {"source": ["rng", "file", "ONLY_HERE"]}
    near = run(grid, "near")
    drawn = []
    train = scheduler.train
    call = Pool.call

    def train_without_files(*arguments):
        (tmp_path / "space").rename(tmp_path / "gone")
        (tmp_path / "mine.py").unlink()
        monkeypatch.setattr(Pool, "call", lambda *given: drawn.extend(given[2]) or call(*given))
        train(*arguments)

    monkeypatch.setattr(scheduler, "train", train_without_files)
    assert_same_runs(run(grid, "far", client), near, rtol=1e-5)
    assert {source.data.settings["source"] for source in drawn} == {"file", "ONLY_HERE"}
    assert not any(client.run(lambda: os.environ.get("ONLY_HERE")).values())


def test_each_sweep_has_a_task_hashed_again(client, monkeypatch, tmp_path):
    def task(rng):
        x = rng.normal(size=9)
        return x, x ** int(Path("power.txt").read_text()), x, x

    def move(dask_worker, folder):
        for pool in remote._pools.values():
            pool.stop()
        os.chdir(folder)

    for name in ("here", "there"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "power.txt").write_text("2")
    monkeypatch.chdir(tmp_path / "here")
    client.run(move, folder=tmp_path / "there")
    run({"task": task, "epochs": 1, "seeds": [0, 1, 2, 3]}, tmp_path / "first", client, workers=1)
    (tmp_path / "there/power.txt").write_text("3")
    check_same({"task": task, "epochs": 1, "seeds": [4, 5]}, tmp_path, client, workers=1)


def test_an_activation_that_differs_on_the_cluster_is_refused(client, monkeypatch, tmp_path):
    monkeypatch.setenv("GAIN_HERE", "2")
    with pytest.raises(sweep.InputError, match="does not compute on the cluster what it does here"):
        run({**SIGNALS, "activation": lambda x: x * float(os.environ.get("GAIN_HERE", 1))}, tmp_path, client)
    assert sweep.load(tmp_path).empty


def test_a_dask_worker_uses_all_of_its_devices(client, tmp_path):
    assert str(sweep.plan(SIGNALS, out=tmp_path, device="virtual", executor=client).hardware).startswith(
        "4 x"
    )
    check_same(SIGNALS, tmp_path, client, device="virtual")


def test_dask_workers_on_one_machine_share_its_devices(tmp_path):
    with dask_cluster(2) as client:
        client.run(remote.describe_hardware, "virtual", 1)  # so that both answer within the plan's grace
        plan = sweep.plan(SIGNALS, out=tmp_path, device="virtual", executor=client)
        assert plan.hardware.workers == 4
        with open_backend("virtual", 1, client) as backend:
            assert backend.hardware().workers == 2
            assert sorted(slot.index for slot in backend.workers(plan)) == [0, 1]
        with open_backend("virtual", None, client) as backend:
            backend.hardware()
            [first] = {slot.executor.address for slot in backend.workers(plan)}
            client.retire_workers([first])
            until(lambda: {slot.executor.address for slot in backend.workers(plan)} - {first})
            assert len(backend.workers(plan)) == 4
        check_same(SIGNALS, tmp_path, client, device="virtual")


@pytest.mark.parametrize(
    ("seen", "held", "limit", "expected"),
    [
        (["ABC", "BCA", "CAB"], [[], [], []], None, [[0], [0], [0]]),  # as under dask-cuda
        (["ABC", "ABC"], [[], []], None, [[0, 1, 2], []]),  # as in a LocalCluster
        (["ABC", "ABC"], [[], []], 2, [[0, 1], [2]]),
        (["AB", "CD"], [[], []], None, [[0, 1], [0, 1]]),  # two machines
        (["AB", "BA"], [[], [0, 1]], None, [[], [0, 1]]),  # the first came late
    ],
)
def test_each_device_goes_to_one_worker(seen, held, limit, expected):
    shares = share_devices(dict(enumerate(seen)), dict(enumerate(held)), limit)
    assert list(shares.values()) == expected


def test_a_gpu_is_known_by_its_uuid_and_not_by_its_number(monkeypatch):
    def ids_of(*uuids):
        def get_device(pointer, ordinal):
            pointer._obj.value = ordinal

        def get_uuid(buffer, device):
            buffer.raw = uuids[device.value] * 16

        driver = SimpleNamespace(cuDeviceGet=get_device, cuDeviceGetUuid_v2=get_uuid)
        gpus = [MagicMock(local_hardware_id=at, __str__=lambda _: "cuda:0") for at in range(len(uuids))]
        with monkeypatch.context() as patch:
            patch.setattr("jax.local_devices", lambda: gpus)
            patch.setattr(ctypes, "CDLL", lambda name: driver)
            return device_ids()

    assert ids_of(b"a", b"b") == ids_of(b"b", b"a")[::-1] == ["61" * 16, "62" * 16]


def test_the_processes_of_an_executor_do_not_all_take_the_first_device():
    device_in_use = "__import__('jax').numpy.zeros(1).device.id"  # text, since a worker lacks this module
    plan = SimpleNamespace(workers=2, hardware=SimpleNamespace(platform="virtual"))
    with ThreadPoolExecutor(1) as executor, open_backend("virtual", 2, executor) as backend:
        used = [backend.outcomes(slot.submit(eval, device_in_use, {})) for slot in backend.workers(plan)]
    assert used == [0, 1]


def test_workers_that_cannot_be_used(client, monkeypatch, tmp_path):
    monkeypatch.setattr(remote, "installation", lambda real=remote.installation: real() | {"jax": "0.1"})
    with pytest.raises(sweep.InputError, match=r"No Dask worker.*jax .* is installed there, and 0.1 here"):
        run(SIGNALS, tmp_path, client)
    assert not list(tmp_path.iterdir())


def test_ctrl_c_leaves_the_cluster_idle(client, tmp_path):
    options = ["--scheduler", client.scheduler.address, "--device", "cpu", "--out", "out"]
    with started("run", "hara", "epochs=1000000", *options, cwd=tmp_path) as process:
        until(lambda: (tmp_path / "out/runs.parquet").exists() and any(client.processing().values()))
        process.send_signal(signal.SIGINT)
        assert "run the same command again" in ended(process, 130)
    until(lambda: not any(client.run(lambda dask_worker: dask_worker.active_keys).values()))


def test_workers_may_come_late_pause_and_be_replaced(tmp_path, caplog):
    def pause(dask_worker):
        dask_worker.memory_manager.memory_pause_fraction = 1e-9

    grid = {**SIGNALS, "batch_size": 1, "n_train": 400, "seeds": 48, "axes": {"epochs": [1, 4000]}}
    with dask_cluster(0) as client, ThreadPoolExecutor(1) as thread:
        far = thread.submit(run, grid, tmp_path / "far", client)
        until(lambda: "Waiting for a worker" in caplog.text)
        client.cluster.scale(1)
        until(lambda: any(client.processing().values()) and (tmp_path / "far/runs.parquet").exists())
        client.run(pause)
        until(lambda: caplog.text.count("Waiting for a worker") == 2)
        client.cluster.scale(2)
        assert_same_runs(far.result(300), run(grid, tmp_path / "near"), rtol=1e-5)


@pytest.mark.parametrize("kind", ["threads", "processes"])
def test_any_executor_will_do(kind, monkeypatch, tmp_path):
    monkeypatch.setattr(scheduler, "_SLICE_SECONDS", 0)
    spawn = multiprocessing.get_context("spawn")
    with ThreadPoolExecutor(2) if kind == "threads" else ProcessPoolExecutor(2, spawn) as executor:
        check_same({**TABLE, "activation": lambda x: x / 2}, tmp_path, executor)


def test_a_stop_takes_back_what_waits_in_an_executor(monkeypatch, tmp_path):
    def stop(self):
        calls.extend(self._pending)
        step(self)
        if calls:
            raise KeyboardInterrupt

    calls = []
    step = scheduler._Scheduler.step
    monkeypatch.setattr(scheduler._Scheduler, "step", stop)
    monkeypatch.setattr(scheduler, "_SLICE_SECONDS", 1)
    with ThreadPoolExecutor(1) as executor, pytest.raises(KeyboardInterrupt):
        run({**SIGNALS, "axes": {"epochs": "range(1000000, 1000006)"}}, tmp_path, executor, workers=6)
    assert sum(call.cancelled() for call in calls) >= 3
    with pytest.raises(sweep.SweepError, match="executor is broken or shut down"):
        run(SIGNALS, tmp_path, executor)


def test_bad_executors(tmp_path, monkeypatch):
    for executor, message in [(3, "expected a Dask Client"), ("nonsense://a:1", "expected an address")]:
        with pytest.raises(sweep.InputError, match=message):
            run(SIGNALS, tmp_path, executor)
    with dask_cluster(0) as client:
        address = client.scheduler.address
    with pytest.raises(sweep.SweepError, match="scheduler has gone"):
        run(SIGNALS, tmp_path, client)
    monkeypatch.setattr("sweep.runtime.workers.dask_cluster._CONNECT_SECONDS", 0.2)
    with pytest.raises(sweep.SweepError, match="Cannot reach a Dask scheduler"):
        run(SIGNALS, tmp_path, address)
