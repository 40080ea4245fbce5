"""Why JAX cannot use an accelerator, and what to install."""

import importlib.metadata
import logging
import os
from pathlib import Path

_NVIDIA_FILES = ("/dev/nvidia0", "/dev/nvidiactl", "/dev/dxg")  # JAX skips CUDA unless one of these exists
_CUDA_PACKAGES = ("jax-cuda12-pjrt", "jax-cuda13-pjrt")

_INSTALL_ADVICE = {
    "gpu": (
        'For an NVIDIA GPU, run pip install ".[cuda]" in a checkout of sweep. With a driver older than 580, '
        'a V100 or a P100, run pip install ".[cuda12]" instead. An environment must have only one of the two.'
    ),
    "tpu": 'For a TPU, run pip install ".[tpu]" in a checkout of sweep.',
}
_BOTH_INSTALLED = (
    "JAX's plug-ins for CUDA 12 and CUDA 13 are both installed, and they conflict. Make a new environment."
)


def install_advice(device: str) -> str:
    """Says what to install for "gpu" or "tpu", and for any other device names both."""
    return _INSTALL_ADVICE.get(device) or " ".join(_INSTALL_ADVICE.values())


def has_nvidia_gpu() -> bool:
    """Tells whether this machine has an NVIDIA GPU that has not been hidden on purpose."""
    is_hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    return not is_hidden and any(Path(name).exists() for name in _NVIDIA_FILES)


# The rest runs in a worker.

_failures: dict[str, str] = {}  # each failure of one of JAX's plug-ins, by what JAX logged for it


def collect_backend_failures() -> None:
    """Keeps the tracebacks that JAX logs for its own plug-ins off the terminal, for `backend_failures`."""

    def is_shown(record: logging.LogRecord) -> bool:
        if record.exc_info:
            first_line = str(record.exc_info[1]).partition("\n")[0]
            _failures[str(record.args)] = first_line.rstrip(".")
        return not _failures  # after a failure, JAX wrongly adds that no plug-in is installed

    logging.getLogger("jax._src.xla_bridge").addFilter(is_shown)


def backend_failures() -> str:
    """Says why JAX's plug-ins have failed here. Without a GPU, the failure of CUDA's is no news."""
    reasons = [
        f"JAX's plug-in failed to start: {reason}."
        for plugin, reason in _failures.items()
        if "cuda" not in plugin or has_nvidia_gpu()
    ]
    has_both = all(any(importlib.metadata.distributions(name=name)) for name in _CUDA_PACKAGES)
    if reasons and has_both:
        reasons.append(_BOTH_INSTALLED)
    return " ".join(dict.fromkeys(reasons))
