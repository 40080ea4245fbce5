"""Real processes: kills, signals, and what sweep leaves of its caller."""

import os
import signal
import subprocess
import sys
import time
from concurrent.futures import BrokenExecutor, ThreadPoolExecutor

import kills
import numpy as np
import pandas as pd
import psutil
import pyarrow.parquet as pq
import pytest
from services import has_ended, started, until

import sweep
from sweep.runtime.workers import warm_pool
from sweep.runtime.workers.environment import environment_for
from sweep.runtime.workers.process import Process

GRID = kills.GRID.format(seeds=96, epochs="range(150, 162)")
OPTIONS = ["--device", "cpu", "--workers", "2"]
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")


@pytest.fixture
def midway(tmp_path):
    """A sweep that has stored some of its runs, and the processes that it started."""
    (tmp_path / "grid.toml").write_text(GRID)
    store_at_once = "import sweep.store.writer as w; w._FIRST_INTERVAL = 0"
    with started("run", "grid.toml", "--out", "out", *OPTIONS, cwd=tmp_path, before=store_at_once) as process:
        until(lambda: process.poll() is not None or any(tmp_path.glob("out/parts/runs-*")))
        children = psutil.Process(process.pid).children(recursive=True)
        yield process, children
    until(lambda: all(map(has_ended, children)))


def test_kills_at_random_moments(tmp_path):
    assert kills.kill_repeatedly(tmp_path, 3, seed=1).total() == 3


def test_a_killed_sweep_resumes_to_the_same_result(midway, command, tmp_path):
    process, children = midway
    process.kill()
    until(lambda: all(map(has_ended, children)))
    out, whole = tmp_path / "out", tmp_path / "whole"
    before = {part: part.read_bytes() for part in out.glob("parts/*.parquet")}
    kept = len(sweep.load(out))
    assert 0 < kept < 1152
    assert f"{kept:,} of 1,152 runs finished" in command("show", out).stdout

    assert f"Trained {1152 - kept:,} runs" in command("run", "grid.toml", "--out", out, *OPTIONS).stdout
    command("run", "grid.toml", "--out", whole, *OPTIONS)
    for name in ("runs.parquet", "curves.parquet"):
        pd.testing.assert_frame_equal(
            pd.read_parquet(out / name), pd.read_parquet(whole / name), check_exact=True
        )
    last = sweep.load(out)["run_id"].iloc[-1]
    np.testing.assert_equal(sweep.model(out, last).params, sweep.model(whole, last).params)
    assert sum(pq.read_metadata(part).num_rows for part in out.glob("parts/runs-*")) == 1152
    assert all(part.read_bytes() == content for part, content in before.items())


@posix_only
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGHUP"])
def test_a_stopped_sweep_leaves_its_tables_up_to_date(name, midway, tmp_path):
    process, _ = midway
    for _ in range(2):  # an impatient second must not cut the saving short
        process.send_signal(signal.Signals[name])
        time.sleep(0.02)
    errors = process.communicate(timeout=60)[1]
    assert process.returncode == 130 and "run the same command again" in errors and "Traceback" not in errors
    assert 0 < len(pd.read_parquet(tmp_path / "out/runs.parquet")) == len(sweep.load(tmp_path / "out")) < 1152


def test_a_killed_worker_is_replaced(midway, tmp_path):
    process, children = midway
    max(children, key=lambda child: child.memory_info().rss).kill()
    errors = process.communicate(timeout=300)[1]
    assert process.returncode == 0 and "A worker was lost" in errors and "Traceback" not in errors
    assert sum(pq.read_metadata(part).num_rows for part in tmp_path.glob("out/parts/runs-*")) == 1152


@pytest.mark.parametrize("device", ["cpu", "virtual"])
def test_a_tile_that_kills_every_worker_ends_the_sweep(device, tmp_path):
    def deadly(rng):
        if rng.bit_generator.seed_seq.entropy[-1] == 7:
            os._exit(1)
        return (rng.normal(size=(9, 1)),) * 4

    with pytest.raises(sweep.SweepError, match="A worker died 3 times"):
        sweep.run({"task": deadly, "seeds": [7], "epochs": 0}, out=tmp_path, device=device, progress=False)


def test_the_command_that_ends_last_has_the_folder(midway, command, tmp_path):
    process, _ = midway
    psutil.Process(process.pid).suspend()
    command("run", "grid.toml", "epochs=0", "--out", "out", *OPTIONS)
    psutil.Process(process.pid).resume()
    process.communicate(timeout=300)
    runs = pd.read_parquet(tmp_path / "out/runs.parquet")
    pd.testing.assert_frame_equal(runs, sweep.load(tmp_path / "out"))
    assert (len(runs), len(sweep.load(tmp_path / "out", all=True))) == (1152, 1152 + 96)


def test_a_worker_that_died_while_idle_is_replaced(two_cores, tmp_path):
    grid, options = {"task": "polynomial", "epochs": 0}, {"out": tmp_path, "progress": False}
    sweep.run(grid, **options)
    worker = psutil.Process(warm_pool(None).processes(1)[0].submit(os.getpid).result())
    worker.kill()
    until(lambda: not worker.is_running())
    assert len(sweep.run({**grid, "seeds": 2}, **options)) == 2


@posix_only
def test_a_worker_that_dies_in_mid_answer_fails_its_calls_and_is_replaced():
    def die_while_answering():
        from multiprocessing.connection import Connection

        send = Connection._send
        Connection._send = lambda line, content: (send(line, content[:99]), len(content) > 99 and os._exit(1))
        return bytes(1 << 20)

    [worker] = warm_pool("cpu").processes(1)
    for future in [worker.submit(die_while_answering), worker.submit(len, bytes(1 << 20))]:
        with pytest.raises(BrokenExecutor):
            future.result(120)
    assert worker.submit(abs, -1).result(120) == 1


@posix_only
def test_a_plug_ins_own_processes_can_be_stopped_and_do_not_hide_a_workers_death(tmp_path):
    def start_and_stop_some():
        import multiprocessing

        with subprocess.Popen(["sleep", "600"]) as child:
            child.terminate()
        forked = multiprocessing.get_context("fork").Process(target=time.sleep, args=(600,))
        forked.start()
        time.sleep(0.2)
        forked.terminate()
        forked.join()
        return child.returncode, forked.exitcode

    def die_before_a_child():
        child = subprocess.Popen(["sleep", "600"], close_fds=False)
        (tmp_path / "pid").write_text(str(child.pid))
        os._exit(1)

    [worker] = warm_pool("cpu").processes(1)
    assert worker.submit(start_and_stop_some).result(120) == (-signal.SIGTERM,) * 2
    with pytest.raises(BrokenExecutor):
        worker.submit(die_before_a_child).result(120)
    psutil.Process(int((tmp_path / "pid").read_text())).kill()


@posix_only
def test_ctrl_c_does_not_reach_a_worker_that_is_starting(capfd):
    before = set(psutil.Process().children())
    worker = Process(environment_for("cpu"))
    for child in set(psutil.Process().children()) - before:
        child.send_signal(signal.SIGINT)
    assert worker.submit(print, "unbuffered").result(120) is None
    worker.stop()
    assert capfd.readouterr() == ("unbuffered\n", "")


IN_A_POOL = """
import multiprocessing, sweep

def count(seeds):
    return len(sweep.run({"task": "polynomial", "epochs": 0, "seeds": seeds}, device="cpu", progress=False))

count(1)
with multiprocessing.get_context("fork").Pool(1) as pool:
    assert pool.map(count, [2]) == [2]
assert count(3) == 3
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
def test_a_forked_daemon_starts_workers_of_its_own(tmp_path):
    subprocess.run([sys.executable, "-c", IN_A_POOL], cwd=tmp_path, check=True, timeout=300)


def test_sweeps_in_two_threads_leave_each_other_alone(tmp_path):
    def run_on(device):
        grid = {"task": "polynomial", "n_train": 20, "epochs": 2}
        return sweep.run(grid, out=tmp_path / device, device=device, progress=False)

    with ThreadPoolExecutor(2) as threads:
        first, second = threads.map(run_on, ["cpu", "virtual"])
    pd.testing.assert_frame_equal(first, second, rtol=1e-5)


SCRIPT = """
import os, sys
import sweep

before = dict(os.environ)
runs = sweep.run({"task": "polynomial", "n_train": 20, "epochs": 2, "optimizer": "sgd", "batch_size": 2,
                  "axes": {"learning_rate": [0.01, 1e20]}}, progress=False)
sweep.summarize(sweep.load("outputs/grid"))
assert "jax" not in sys.modules and before == dict(os.environ)
print(runs["test_loss"][0], runs["status"][1])
"""


def test_a_script_needs_no_guard_and_its_jax_settings_change_nothing(tmp_path):
    printed = []
    odd = {"JAX_ENABLE_X64": "1", "JAX_DEBUG_NANS": "1", "JAX_NUMPY_RANK_PROMOTION": "raise"}
    # The second also has a compile cache that cannot be made.
    for name, settings in {"plain": {}, "odd": odd | {"XDG_CACHE_HOME": str(tmp_path / "script.py")}}.items():
        (tmp_path / name).mkdir()
        (tmp_path / "script.py").write_text(SCRIPT)
        done = subprocess.run(
            [sys.executable, "../script.py"],
            cwd=tmp_path / name,
            env=os.environ | settings,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0 and "Warning" not in done.stderr, done.stderr
        printed.append(done.stdout.split())
    assert printed[0] == printed[1] and printed[0][1] == "diverged"


def test_help_imports_nothing_heavy():
    check = "import sys, sweep.cli; assert not {'jax', 'pandas', 'numpy'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", check], check=True)


IMPORTS_JAX_MIDWAY = """
import os, sys
from sweep.runtime.workers import warm_pool

before = warm_pool("cpu").call(os.getpid)
assert "jax" not in sys.modules
import jax
assert warm_pool("cpu").call(os.getpid) == before
os.environ["XLA_FLAGS"] = "--xla_cpu_enable_fast_math=false"
assert warm_pool("cpu").call(os.getpid) != before
"""


def test_importing_jax_does_not_restart_warm_workers(monkeypatch):
    monkeypatch.delenv("TPU_SKIP_MDS_QUERY", raising=False)  # the script's own import sets it again
    subprocess.run([sys.executable, "-c", IMPORTS_JAX_MIDWAY], check=True, timeout=300)
