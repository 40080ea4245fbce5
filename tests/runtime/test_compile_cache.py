"""The compile cache: bounded without a lock, and never more than a compile's cost when it is at fault."""

import os

import jax
import numpy as np
import pytest

import sweep
from sweep.runtime.workers import compile_cache, remote, stop_workers, warm_pool
from sweep.runtime.workers.compile_cache import programs_folder

GRID = {"task": "polynomial", "n_train": 20, "epochs": 1}


@pytest.fixture(autouse=True)
def empty_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    programs_folder().mkdir(parents=True)


def compile_in_a_new_worker():
    """Returns how many programs came from the cache."""

    def compile_one():
        events = []
        jax.monitoring.register_event_listener(lambda event, **_: events.append(event))
        jax.jit(lambda x: x + 1)(np.float32(1))
        return events.count("/jax/compilation_cache/cache_hits")

    stop_workers()
    return warm_pool("cpu").call(compile_one)


def test_workers_take_no_lock(monkeypatch):
    monkeypatch.setenv("JAX_COMPILATION_CACHE_MAX_SIZE", "1000000000")  # meant for the caller's own cache
    assert [compile_in_a_new_worker(), compile_in_a_new_worker()] == [0, 1]
    assert [path.name[-6:] for path in programs_folder().iterdir()] == ["-cache"]


def test_xla_is_given_no_folder_for_its_autotuning():
    def autotune_folder():
        options = jax._src.compiler.get_compile_options(1, 1)
        return options.executable_build_options.debug_options.xla_gpu_per_fusion_autotune_cache_dir

    assert warm_pool("cpu").call(autotune_folder) == ""


def test_a_half_written_program_is_replaced_in_silence(capfd):
    compile_in_a_new_worker()
    [entry] = programs_folder().iterdir()
    entry.write_bytes(entry.read_bytes()[:100])
    assert [compile_in_a_new_worker(), compile_in_a_new_worker()] == [0, 1]
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("place", ["here", "on a cluster's worker"])
def test_a_sweep_trims_the_least_recently_used_files(place, monkeypatch, tmp_path):
    monkeypatch.setattr(compile_cache, "_MAX_BYTES", 250)
    read_and_written = {
        "old-cache": (2, 2),
        "inner/old": (1, 1),
        "read-cache": (9, 0),
        "kernel-cache": (0, 8),
    }
    for name, times in read_and_written.items():
        path = programs_folder() / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(bytes(100))
        os.utime(path, times)
    monkeypatch.setenv("JAX_ENABLE_COMPILATION_CACHE", "0")  # so that nothing is added
    if place == "here":
        sweep.run(GRID, out=tmp_path / "out", device="cpu", progress=False)
    else:
        remote.describe_hardware("cpu", 1)
    assert {path.name for path in programs_folder().rglob("*")} == {"read-cache", "kernel-cache", "inner"}
