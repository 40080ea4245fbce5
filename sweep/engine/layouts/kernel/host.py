"""Compiles a kernel for the host, so that it can be tested on virtual devices. It needs a C++ compiler."""

import ctypes
import importlib.resources
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from sweep.engine.layouts.kernel.source import KERNEL_NAME, Source

# Later standards have larger headers, which would take most of the compile time.
_OPTIONS = ("-std=c++14", "-shared", "-fPIC", "-fwrapv", "-fno-strict-aliasing", "-w")


class HostLauncher:
    """Runs kernels on the CPU as shared libraries. host.h emulates the parts of CUDA that they use."""

    def compile(self, source: Source) -> bytes:
        header = importlib.resources.files(__package__).joinpath("host.h").read_text(encoding="utf-8")
        text = f"{header}\n{source.text}\nDEFINE_LAUNCH({KERNEL_NAME})\n"
        with tempfile.TemporaryDirectory() as folder:
            library = Path(folder, "kernel.so")
            command = ["c++", *_OPTIONS, "-xc++", "-", "-o", str(library)]
            compiler = subprocess.run(command, input=text, capture_output=True, text=True)
            if compiler.returncode:
                errors = [line for line in compiler.stderr.splitlines() if "error" in line]
                raise RuntimeError(" ".join(errors))
            return library.read_bytes()

    def load(self, source: Source, binary: bytes) -> Any:
        with tempfile.TemporaryDirectory() as folder:
            library = Path(folder, "kernel.so")
            library.write_bytes(binary)
            return ctypes.CDLL(str(library)).launch

    def launch(self, source: Source, function: Any, n_runs: int, arguments: int) -> None:
        function(ctypes.c_void_p(arguments), source.n_blocks(n_runs), source.shared_bytes)
