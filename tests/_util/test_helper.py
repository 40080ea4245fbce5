"""The helper process, which predicts and imports plug-ins so that the caller never starts JAX."""

import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest
from services import has_ended, until

import sweep
from sweep._util.processes.helper import in_helper

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs fork")

PLUGIN = """
import jax.numpy as jnp

GAIN = jnp.ones(3).sum()  # this starts JAX wherever the module is imported

def act(x):
    return jnp.tanh(GAIN * x)
"""
TRAINED = """
import os, sys
import numpy as np
import sweep

X = np.linspace(-1, 1, 20)[:, None]
grid = {"activation": "mine:act", "epochs": 1, "hidden": 2}
sweep.run(grid, data=(X, X[:, 0] ** 2), out="out", device="cpu", workers=1, progress=False)
model = sweep.model("out")
expected = model.predict(X).tolist()

def predict(rows):
    return model.predict(rows).tolist()
"""


@pytest.fixture(scope="module")
def script(tmp_path_factory):
    """Runs Python code after `TRAINED`, in a process of its own, and returns what it printed."""
    folder = tmp_path_factory.mktemp("scripts")
    (folder / "mine.py").write_text(PLUGIN)

    def run(code):
        arguments = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", TRAINED + code]
        done = subprocess.run(arguments, cwd=folder, capture_output=True, text=True, timeout=300)
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout

    return run


def test_the_callers_jax_is_never_started(script):
    code = """
from sweep.sklearn import SweepRegressor

SweepRegressor(grid | {"folds": 2}, device="cpu", workers=1).fit(X, X[:, 0]).predict(X)
model.models[0].layers(X)
assert "jax" not in sys.modules
sweep.export("out", "m.onnx")

import jax
jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_num_cpu_devices", 3)  # an error once JAX has started
print(jax.device_count())
"""
    assert script(code) == "3\n"


def test_an_export_imports_onnx_runtime_only_in_the_helper_and_without_telemetry(script, monkeypatch):
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY", raising=False)
    code = """
from sweep._util.processes.helper import in_helper

def watch_imports():
    def stop_at_onnx_runtime(event, arguments):
        if event == "import" and arguments[0] == "onnxruntime":
            raise sweep.SweepError(os.environ.get("ORT_DISABLE_TELEMETRY"), os.getpid())

    sys.addaudithook(stop_at_onnx_runtime)

watch_imports()
in_helper(watch_imports)
try:
    sweep.export("out", "m.onnx")
except sweep.SweepError as error:
    print(error.args == ("1", in_helper(os.getpid)))
"""
    assert script(code) == "True\n"


@linux_only
def test_forked_processes_predict_whether_or_not_their_parent_has_started_jax(script):
    code = """
import multiprocessing, warnings

if os.fork() == 0:  # as a web server does
    sys.exit(predict(X) != expected)
print(os.wait()[1], predict(X) == expected, flush=True)

import jax

jax.config.update("jax_platforms", "cpu")
jax.numpy.ones(3).sum()
warnings.filterwarnings("ignore", "os.fork")
with multiprocessing.get_context("fork").Pool(2) as pool:
    print(pool.map(predict, [X, X]) == [expected] * 2, flush=True)
"""
    assert script(code) == "0 True\nTrue\n"


def test_joblibs_workers_predict(script):
    code = """
from joblib import Parallel, delayed

[found] = Parallel(2)([delayed(model.predict)(X)])
print(found.tolist() == expected)
"""
    assert script(code) == "True\n"


def test_a_thread_predicts_after_the_main_one_has_ended_and_the_helper_ends_with_it(script):
    code = """
import threading
from sweep._util.processes.helper import in_helper

def serve():
    threading.main_thread().join()
    print(predict(X) == expected, in_helper(os.getpid))

threading.Thread(target=serve).start()
"""
    is_same, pid = script(code).split()
    assert is_same == "True" and not psutil.pid_exists(int(pid))


def test_the_helper_is_on_the_cpu_whatever_the_caller_asks_for(monkeypatch):
    def platforms():
        import jax

        return jax.config.jax_platforms

    with pytest.raises(sweep.SweepError):
        in_helper(os._exit, 1)
    monkeypatch.setenv("JAX_PLATFORMS", "cuda")
    assert in_helper(platforms) == "cpu"


def test_threads_get_their_own_answers():
    with ThreadPoolExecutor(4) as threads:
        results = threads.map(lambda number: in_helper(np.negative, number), range(99))
        assert list(results) == list(range(0, -99, -1))


@linux_only
def test_an_interrupted_call_does_not_answer_the_next():
    def interrupt(caller):
        os.kill(caller, signal.SIGINT)
        time.sleep(1)
        return "stale"

    with pytest.raises(KeyboardInterrupt):
        in_helper(interrupt, os.getpid())
    assert in_helper(str, "fresh") == "fresh"


def test_a_helper_that_died_while_idle_is_replaced():
    helper = psutil.Process(in_helper(os.getpid))
    helper.kill()
    until(lambda: has_ended(helper) and not helper.is_running())
    assert in_helper(os.getpid) != helper.pid


def test_a_module_that_crashes_on_import_leaves_the_caller_alive(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "deadly.py").write_text("import os\nos._exit(1)")
    with pytest.raises(sweep.SweepError, match="A plug-in may have crashed it"):
        sweep.plan({"task": "polynomial", "activation": "deadly:act"}, device="cpu")


def test_a_function_of_the_main_script_is_still_found_by_name(script):
    code = """
def half(x):
    return x / 2

sweep.run({"task": "polynomial", "epochs": 0, "activation": "__main__:half"}, out="own", progress=False)
print(sweep.model("own").predict([1.0]).shape)
"""
    assert script(code) == "(1,)\n"
