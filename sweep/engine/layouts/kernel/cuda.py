"""Compiles a kernel with NVRTC, and launches it on one of JAX's GPUs."""

from typing import Any

from cuda.bindings import driver, nvrtc

from sweep.engine.layouts.kernel.source import KERNEL_NAME, Source

# Division and square roots are within two units in the last place, as XLA's are on a GPU.
# Denormal numbers are flushed to 0, as XLA's are on a CPU.
_OPTIONS = ("--prec-div=false", "--prec-sqrt=false", "--ftz=true", "--disable-warnings")


def compile_cubin(source: Source, architecture: str) -> bytes:
    """Compiles a kernel to machine code for an `architecture` such as "sm_90". This needs no GPU."""
    program = _checked(nvrtc.nvrtcCreateProgram(source.text.encode(), b"kernel.cu", 0, [], []))
    try:
        options = [option.encode() for option in (f"--gpu-architecture={architecture}", *_OPTIONS)]
        [failure] = nvrtc.nvrtcCompileProgram(program, len(options), options)
        if failure:
            log = bytes(_checked(nvrtc.nvrtcGetProgramLogSize(program)))
            _checked(nvrtc.nvrtcGetProgramLog(program, log))
            raise RuntimeError(log.decode().strip("\0\n"))
        cubin = bytes(_checked(nvrtc.nvrtcGetCUBINSize(program)))
        _checked(nvrtc.nvrtcGetCUBIN(program, cubin))
        return cubin
    finally:
        nvrtc.nvrtcDestroyProgram(program)


class CudaLauncher:
    """Runs kernels on an NVIDIA GPU, in the device's primary context, where JAX has its arrays."""

    def __init__(self, device: Any) -> None:
        self._architecture = "sm_" + device.compute_capability.replace(".", "")
        _checked(driver.cuInit(0))
        handle = _checked(driver.cuDeviceGet(device.local_hardware_id))
        self._context = _checked(driver.cuDevicePrimaryCtxRetain(handle))

    def compile(self, source: Source) -> bytes:
        return compile_cubin(source, self._architecture)

    def load(self, source: Source, binary: bytes) -> Any:
        _checked(driver.cuCtxSetCurrent(self._context))
        module = _checked(driver.cuModuleLoadData(binary))
        function = _checked(driver.cuModuleGetFunction(module, KERNEL_NAME.encode()))
        shared_limit = driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        _checked(driver.cuFuncSetAttribute(function, shared_limit, source.shared_bytes))
        return function

    def launch(self, source: Source, function: Any, n_runs: int, arguments: int) -> None:
        """Launches the kernel and waits for it.

        Each host thread has its own stream, so small tiles train side by side.
        """
        _checked(driver.cuCtxSetCurrent(self._context))
        stream = driver.CUstream(driver.CU_STREAM_PER_THREAD)
        grid = (source.n_blocks(n_runs), 1, 1)
        block = (source.block_threads, 1, 1)
        _checked(driver.cuLaunchKernel(function, *grid, *block, source.shared_bytes, stream, arguments, 0))
        _checked(driver.cuStreamSynchronize(stream))


def _checked(returned: tuple[Any, ...]) -> Any:
    """Returns the result of a call into CUDA, or raises an error if the status before it is a failure."""
    status, *results = returned
    if status == driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY and isinstance(status, driver.CUresult):
        raise MemoryError(status.name)
    if status:
        raise RuntimeError(status.name)
    return results[0] if results else None
