"""The environment variables that a worker process starts with."""

import importlib.metadata
import importlib.util
import os

from sweep.errors import InputError
from sweep.runtime.workers.compile_cache import programs_folder
from sweep.settings.values import choice

# JAX's back ends for each device. A kernel's trial and a plug-in's callback need the CPU's too.
_JAX_PLATFORMS = {"cpu": "cpu", "gpu": "cuda,cpu", "tpu": "tpu,cpu", "virtual": "cpu"}

# Workers inherit every variable, and are restarted if one of these changes.
_WATCHED_PREFIXES = ("JAX_", "XLA_", "CUDA_", "TPU_")
# Importing JAX in the caller sets these, as it has in each worker already.
_SET_BY_IMPORTING_JAX = ("TPU_SKIP_MDS_QUERY", "TPU_ML_PLATFORM", "TPU_ML_PLATFORM_VERSION")

_VIRTUAL_DEVICES = 4
# Backend options are a free-form map: XLA ignores a key that it does not know. The last two are for inlined
# matrix products; jax 0.10 makes them in blocks that fit the registers of AVX2 and NEON too.
_XLA_FLAGS = (
    "--xla_backend_extra_options="
    "xla_cpu_small_while_loop_byte_threshold=100000000,xla_cpu_use_multi_output_fusion=true,"
    "xla_force_enable_experimental_llvm_ir_gemm=true,xla_llvm_ir_gemm_tile_size=6:4:2*vectwidth"
)
_FORCED = {
    # One thread each: XLA does not spread such small steps over cores, but workers do.
    "PJRT_NPROC": "1",
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    # What the caller has set for their own JAX must not change results or turn divergence into an error.
    "JAX_ENABLE_X64": "0",
    "JAX_DEBUG_NANS": "0",
    "JAX_DEBUG_INFS": "0",
    "JAX_DISABLE_JIT": "0",
    "JAX_NUMPY_RANK_PROMOTION": "allow",
    "JAX_NUMPY_DTYPE_PROMOTION": "standard",
    "JAX_DEFAULT_MATMUL_PRECISION": "highest",  # for a plug-in's products too
    "JAX_EMBEDDED_CONSTANTS_MAX_BYTES": str(2**31 - 1),  # so a plug-in's arrays are in the program's hash
    "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
    # Where glibc's own tuning ends up. Dask sets a low value for its workers, which halves our speed.
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(64 << 20),
    "PYTHONUNBUFFERED": "1",  # a worker is killed in the end, with whatever a plug-in has printed
    "PYTHONHASHSEED": "0",  # a plug-in that goes through a set of names must do so alike in every worker
}


def resolve_device(device: str | None) -> str | None:
    """Validates the device, by default that of SWEEP_DEVICE. None leaves the choice to the plan."""
    if device is None:
        device = os.environ.get("SWEEP_DEVICE") or None
    if device is None:
        return None
    try:
        return choice(_JAX_PLATFORMS)(device)
    except ValueError as error:
        raise InputError(f"device: {error}") from None


def environment_for(device: str | None) -> dict[str, str]:
    """Returns the variables for a device's workers. A worker that was started with others will not do."""
    inherited = {
        name: value
        for name, value in os.environ.items()
        if name.startswith(_WATCHED_PREFIXES) and name not in _SET_BY_IMPORTING_JAX
    }
    defaults = {
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
        # Otherwise XLA keeps its autotuning results there too, and a failure to write them is fatal.
        "JAX_PERSISTENT_CACHE_ENABLE_XLA_CACHES": "none",
    }
    if device == "virtual":
        defaults["JAX_NUM_CPU_DEVICES"] = str(_VIRTUAL_DEVICES)
    environment = defaults | inherited | _FORCED
    if "JAX_COMPILATION_CACHE_DIR" not in inherited:
        environment["JAX_COMPILATION_CACHE_DIR"] = str(programs_folder())
        environment["JAX_COMPILATION_CACHE_MAX_SIZE"] = "-1"  # sweep trims it, without JAX's lock
    environment["XLA_FLAGS"] = f"{_XLA_FLAGS} {inherited.get('XLA_FLAGS', '')}".strip()
    platforms = _JAX_PLATFORMS[device] if device else environment.pop("JAX_PLATFORMS", "")
    if platforms:
        has_cpu = "cpu" in platforms.split(",")
        environment["JAX_PLATFORMS"] = platforms if has_cpu else f"{platforms},cpu"
    return environment


def may_have_accelerator(environment: dict[str, str]) -> bool:
    """Tells, without starting JAX, whether it might find an accelerator.

    JAX finds its back ends in three places: two packages and a group of entry points.
    """
    platforms = environment.get("JAX_PLATFORMS")
    if platforms:
        return platforms != "cpu"
    has_module = any(map(importlib.util.find_spec, ("jax_plugins", "libtpu")))
    return has_module or bool(importlib.metadata.entry_points(group="jax_plugins"))
