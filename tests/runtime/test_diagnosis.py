"""What users are told when JAX's CUDA plug-in fails. A mock stands for the plug-in."""

import importlib.util
import os

import pytest

from sweep.runtime.workers import diagnosis

pytestmark = pytest.mark.skipif(
    any(map(importlib.util.find_spec, ["jax_plugins", "libtpu"])) or diagnosis.has_nvidia_gpu(),
    reason="needs a machine without an accelerator or its plug-in",
)

FAILING = """
import jax

def initialize():
    if jax.config.jax_platforms != "cpu":
        with open("started.txt", "a") as file:
            file.write("started ")
        raise RuntimeError("the driver is too old")
"""
# Python imports this in each process as it starts.
WITH_A_GPU = "from sweep.runtime.workers import diagnosis\ndiagnosis._NVIDIA_FILES = ('.',)"
# Its plan is long enough for an accelerator to be looked for, but its runs diverge and so end early.
GRID = """
task = "polynomial"
epochs = 12000
learning_rate = 1e25
seeds = 4
axes.optimizer = ["sgd", "adam"]
"""


@pytest.fixture
def site(two_cores, monkeypatch, tmp_path):
    """A folder on Python's path, with a CUDA plug-in that fails."""
    folder = tmp_path / "site"
    (folder / "jax_plugins").mkdir(parents=True)
    (folder / "jax_plugins/xla_cuda13.py").write_text(FAILING)
    (tmp_path / "grid.toml").write_text(GRID)
    monkeypatch.setenv("PYTHONPATH", str(folder), prepend=os.pathsep)
    for name in ("JAX_PLATFORMS", "SWEEP_DEVICE", "CUDA_VISIBLE_DEVICES"):
        monkeypatch.delenv(name, raising=False)
    return folder


def test_without_a_gpu_the_plugin_is_tried_once_and_in_silence(site, command, tmp_path):
    errors = command("run", "grid.toml").stderr
    assert "2 CPU cores" in errors and "plug" not in errors
    assert (tmp_path / "started.txt").read_text() == "started "


def test_a_short_sweep_does_not_try_the_plugin(site, command, tmp_path):
    assert "2 CPU cores" in command("plan", "grid.toml", "epochs=10").stdout
    assert not (tmp_path / "started.txt").exists()


def test_a_gpu_that_cannot_be_used_is_reported_once(site, command):
    (site / "sitecustomize.py").write_text(WITH_A_GPU)
    errors = command("plan", "grid.toml").stderr
    assert errors.count("the driver is too old") == 1 and 'pip install ".[cuda12]" instead' in errors
    assert "both installed" not in errors
    assert "driver" not in command("plan", "grid.toml", CUDA_VISIBLE_DEVICES="").stderr


def test_both_cuda_plugins_are_named_as_the_fault(site, command):
    (site / "sitecustomize.py").write_text(WITH_A_GPU)
    for version in (12, 13):
        record = site / f"jax_cuda{version}_pjrt-1.dist-info"
        record.mkdir()
        (record / "METADATA").write_text(f"Name: jax-cuda{version}-pjrt")
    errors = command("plan", "grid.toml", "--device", "gpu", status=2).stderr
    assert "the driver is too old" in errors and "CUDA 12 and CUDA 13 are both installed" in errors
