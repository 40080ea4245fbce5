import os
import subprocess
import sys
import uuid

import hypothesis
import jax
import pytest
from kernels import KERNEL_DEVICE
from services import MockS3

from sweep.planning import choice
from sweep.planning.accelerators import Accelerator
from sweep.planning.cpu import Cpu
from sweep.runtime import scheduler
from sweep.runtime.workers import pool
from sweep.spec.program import LayoutConfig

hypothesis.settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=60
)
hypothesis.settings.load_profile("seeded")

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # or importing ONNX Runtime starts an uploader

# pytest's processes fill the cores already, and each further worker would compile every program again.
# A test of several workers asks for them, or for `two_cores`.
os.environ["LOKY_MAX_CPU_COUNT"] = "1"
os.environ["OPENBLAS_NUM_THREADS"] = "1"  # its idle threads spin

# References start JAX in this process, which must leave any accelerator to the workers.
jax.config.update("jax_platforms", "cpu")


# These start first, so that no process is left with a long file when the others have finished.
LONGEST_FILES = [
    "test_numerics.py",
    "test_studies.py",
    "test_processes.py",
    "test_docs.py",
    "test_tables.py",
    "test_plugins.py",
    "test_promises.py",
    "test_kernel.py",
    "test_own_models.py",
    "test_checkpoints.py",
    "test_sklearn.py",
    "test_report.py",
    "test_own_networks.py",
    "test_experiments.py",
    "test_anywhere.py",
    "test_clusters.py",
    "test_faults.py",
    "test_accelerators.py",
    "test_buckets.py",
    "test_helper.py",
    "test_conclusions.py",
    "test_plugin_ids.py",
    "test_cli.py",
    "test_models.py",
    "test_layouts.py",
]


def pytest_configure(config):
    config.option.loadscopereorder = False  # or xdist starts with the files that have the most tests


def pytest_collection_modifyitems(items):
    places = {name: place for place, name in enumerate(LONGEST_FILES)}
    items.sort(key=lambda item: places.get(item.path.name, len(places)))


@pytest.fixture(scope="session", autouse=True)
def own_compile_cache(tmp_path_factory):
    """One cache, empty at first, for all of pytest's processes and their children."""
    folder = tmp_path_factory.getbasetemp()
    if "PYTEST_XDIST_WORKER" in os.environ:
        folder = folder.parent
    os.environ["XDG_CACHE_HOME"] = str(folder / "cache")


@pytest.fixture
def two_cores(monkeypatch):
    """Lets a sweep that is given no number of workers take two."""
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "2")


@pytest.fixture(scope="session")
def kernel_pool(own_compile_cache):
    """One device for kernels, in a pool of its own, since a change of device restarts the workers."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("JAX_NUM_CPU_DEVICES", "1")
        kept = pool.Pool(KERNEL_DEVICE)
    yield kept
    kept.stop()


@pytest.fixture
def force_plan(monkeypatch, kernel_pool):
    """Overrules the cost model: one arrangement, and either everything padded into one program or nothing.

    A kernel runs on the GPU that is being tested, or else on the host. It must not fall back unless it may.
    """

    def fail(self, outcome):
        pytest.fail(f"A kernel was not used: {outcome.reason}")

    def force(layout, runs=4, *, merged=False, may_fall_back=False, **options):
        if layout == "kernel":
            options.setdefault("threads", 8)
            monkeypatch.setenv("SWEEP_DEVICE", KERNEL_DEVICE)
            if not may_fall_back:
                monkeypatch.setattr(scheduler._Scheduler, "_warn_once", fail)
            if KERNEL_DEVICE == "virtual" and not may_fall_back:  # a fallback concerns all devices
                monkeypatch.setenv("JAX_NUM_CPU_DEVICES", "1")
                monkeypatch.setattr(pool, "_pool", kernel_pool)

        def configs(model, spec, counts):
            if layout != "serial" or model.platform != "cpu":
                return [LayoutConfig(layout.replace("serial", "vmap"), runs, **options)]
            transposed_from = min(options.get("transposed_from", 1), spec.compile_key.depth + 1)
            return [LayoutConfig(layout, runs, **options | {"transposed_from": transposed_from})]

        for model in (Cpu, Accelerator):
            monkeypatch.setattr(model, "configs", configs)
            monkeypatch.setattr(model, "compile_seconds", lambda *_: 1e6 if merged else 1e-3)
        monkeypatch.setattr(choice, "_NEIGHBOURS", 8 if merged else 0)

    return force


@pytest.fixture
def command(tmp_path):
    """Runs `sweep` in its own process, in `tmp_path`."""

    def run(*arguments, status=0, **environment):
        done = subprocess.run(
            [sys.executable, "-m", "sweep", *map(str, arguments)],
            cwd=tmp_path,
            env=os.environ | environment,
            capture_output=True,
            text=True,
            encoding="utf-8",
            timeout=600,
        )
        assert done.returncode == status, done.stderr
        assert "Traceback" not in done.stderr
        return done

    return run


@pytest.fixture
def s3(monkeypatch, tmp_path):
    """A mock server with an empty bucket, `s3.url`."""
    server, name = MockS3(), f"bucket-{uuid.uuid4().hex}"
    server.make_bucket(name)
    server.url = f"s3://{name}"
    for variable in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(variable)
    for variable, value in {
        "AWS_ENDPOINT_URL": server.endpoint,
        "AWS_ACCESS_KEY_ID": "test",
        "AWS_SECRET_ACCESS_KEY": "test",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "no_proxy": "*",
        "XDG_STATE_HOME": str(tmp_path / "state"),
    }.items():
        monkeypatch.setenv(variable, value)
    yield server
    server.close()
