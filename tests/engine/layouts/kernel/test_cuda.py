"""What a kernel asks of NVIDIA's driver, through the real bindings. A mock stands for the driver."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from sweep.runtime.workers.diagnosis import has_nvidia_gpu

SCRIPT = """
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import jax
import numpy as np
import pytest

from sweep.engine.layouts.kernel import cuda, launching, source

cuda._OPTIONS += ("--no-cache",)  # NVRTC keeps its cache through parts of the driver that are private
device = SimpleNamespace(compute_capability="9.0", local_hardware_id=3)
launching._launcher_for = lambda _: cuda.CudaLauncher(device)
kernel = launching.Kernel(source.generate(jax.make_jaxpr(lambda x: 2 * x)(1.0), [True], 4), jax.devices()[0])
x = jax.numpy.arange(20.0)
[doubled] = ThreadPoolExecutor(1).submit(kernel, [x], [x]).result()  # each thread must set the context
assert doubled.tolist() == list(range(0, 40, 2)) and x.tolist() == list(range(20))
with pytest.raises(MemoryError):
    kernel([np.ones(1001, "f")], [np.ones(1001, "f")])
"""


@pytest.mark.skipif(sys.platform != "linux" or has_nvidia_gpu(), reason="needs Linux without a true driver")
def test_a_launch_reaches_the_driver_with_its_arrays(tmp_path):
    mock = Path(__file__).with_name("cuda_driver.cpp")
    subprocess.run(["c++", "-shared", "-fPIC", mock, "-o", tmp_path / "libcuda.so.1", "-ldl"], check=True)
    environment = os.environ | {"LD_LIBRARY_PATH": str(tmp_path), "JAX_PLATFORMS": "cpu"}
    done = subprocess.run([sys.executable, "-c", SCRIPT], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    # 20 runs of 4 threads fill 3 warps. Attribute 8 limits shared memory, and stream 2 is the thread's own.
    assert done.stdout.splitlines() == ["device 13", "attribute 8 0", "launch 3 32 0 0x2", "wait 0x2"]
