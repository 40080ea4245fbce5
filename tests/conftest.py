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
from sweep.spec.program import LayoutConfig

hypothesis.settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=60
)
hypothesis.settings.load_profile("seeded")

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # or importing ONNX Runtime starts an uploader

# References start JAX in this process, which must leave any accelerator to the workers.
jax.config.update("jax_platforms", "cpu")


@pytest.fixture(scope="session", autouse=True)
def own_compile_cache(tmp_path_factory):
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture
def force_plan(monkeypatch):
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
