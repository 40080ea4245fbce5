"""`sweep export`: chooses a network and writes it as an ONNX file."""

import os
from typing import NamedTuple

from sweep._util.locations import Location, locate, replacing
from sweep._util.processes.helper import in_helper
from sweep.errors import InputError, missing_extra
from sweep.predict.loading import Functions, choose_runs, load_models
from sweep.store import Folder


class Export(NamedTuple):
    """What `export` wrote."""

    path: Location
    run_id: str
    inputs: dict[str, list[str]]  # the columns of each ONNX input, in order
    number_type: str  # of the input "X"
    reason: str  # why this run


def export(
    out: str | os.PathLike[str],
    to: str | os.PathLike[str],
    run_id: str | None = None,
    *,
    where: str | None = None,
    metric: str | None = None,
    model: Functions = (),
    activation: Functions = (),
) -> Export:
    """Writes one network with its preprocessing as an ONNX file: by default, the best cell's median run.

    The other arguments are those of `sweep.model`. Nothing is written unless ONNX Runtime reproduces it.
    """
    path = locate(to)
    if path.suffix.lower() != ".onnx":
        raise InputError(f"{path}: the name must end in .onnx.")
    with missing_extra("onnx"):
        from sweep.predict.onnx_model import to_onnx
    run_ids, reason = choose_runs(out, run_id, where, metric)
    median_run = run_ids[len(run_ids) // 2]
    [network] = load_models(Folder(out), [median_run], model, activation)
    content, interface = in_helper(to_onnx, network)
    with replacing(path) as file:
        file.write(content)
    return Export(path, network.run_id, interface.column_names(), interface.dtype.__name__, reason)
