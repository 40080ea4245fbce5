"""A tile's data sets: made or received, kept for later tiles, and laid out on the device."""

from __future__ import annotations

import math
import threading
from collections import defaultdict
from collections.abc import Collection, Hashable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import cachetools
import jax
import numpy as np

from sweep.data.scoring.measures import TargetFacts
from sweep.data.tasks import drawing
from sweep.data.tasks.generated import Drawn
from sweep.data.tasks.source import CacheMiss, Source
from sweep.engine.cpu_device import on_cpu
from sweep.engine.evaluation import EvaluationRows
from sweep.engine.rows import TableRows
from sweep.engine.state import TrainingRows
from sweep.spec.program import FULL, Program
from sweep.spec.tile import Tile

if TYPE_CHECKING:
    from jaxtyping import Float

_ALIGNMENT = 64  # bytes. A CPU device uses an array so aligned without copying it


class Placed(NamedTuple):
    training: TrainingRows
    evaluation: EvaluationRows
    facts: TargetFacts  # this and the rest have an entry per source
    n_inputs: np.ndarray
    scalers: dict[str, Float[np.ndarray, "source unit"]]
    tables: list[TableRows]  # none for a generated task


_sources: cachetools.LRUCache[Hashable, Source] = cachetools.LRUCache(128 << 20, lambda each: each.nbytes)
_sources_lock = threading.Lock()
# Those of the last tiles on each device. A large table is held here and nowhere else.
_placed: defaultdict[Any, dict[Any, Placed]] = defaultdict(dict)


def place(tile: Tile, supplied: dict[str, Any], foreign: Collection[str], device: Any) -> Placed | CacheMiss:
    """`foreign` are the plugged tasks that this machine cannot draw as they were hashed."""
    program, placed = tile.program, _placed[device]
    form = program.spec.widths[0], program.sources, program.n_rows, program.eval_rows
    key = (
        tile.sources,
        form if program.spec.holds_one_copy else program,
        program.config.rows_per_run and tile.source_of_run.tobytes(),
    )
    if key not in placed:
        sources = _found(tile, supplied, foreign)
        if wanted := [str(each) for each, source in sources.items() if source is None]:
            return CacheMiss(wanted)
        while len(placed) > (program.platform != "cpu"):  # an accelerator has two tiles at a time
            del placed[next(iter(placed))]
        placed[key] = _place(tile, [*filter(None, sources.values())])
    supplied.clear()  # the caller would keep a large table alive while it trains
    placed[key] = placed.pop(key)
    return placed[key]


def draw(references: Sequence[Drawn], platform: str = "cpu") -> list[Source]:
    """Draws data sets for a worker on `platform`. Beside an accelerator, the other cores are free to help."""
    with on_cpu():
        return drawing.draw(references) if platform == "cpu" else drawing.draw_on_all_cores(references)


def _found(tile: Tile, supplied: dict[str, Any], foreign: Collection[str]) -> dict[Hashable, Source | None]:
    with _sources_lock:
        sources = {each: _sources.get(each) or supplied.get(str(each)) for each in tile.sources}
    lacking = [each for each, source in sources.items() if source is None and isinstance(each, Drawn)]
    own = [each for each in lacking if each.data.content["task"] not in foreign]
    sources.update(zip(own, draw(own, tile.program.platform), strict=True))
    with _sources_lock:
        _sources.update(
            {key: each for key, each in sources.items() if each and each.nbytes <= _sources.maxsize}
        )
    return sources


def _place(tile: Tile, sources: list[Source]) -> Placed:
    program, data, widths = tile.program, tile.timeline.data, tile.program.spec.widths
    n_rows = -(-program.n_rows // program.eval_rows) * program.eval_rows
    training, evaluation = [], []
    for part, width in [("inputs", widths[0]), ("targets", widths[-1])]:
        arrays = [getattr(each, part) for each in sources]
        if program.spec.holds_one_copy:
            values = _stacked([each.T for each in arrays], (program.sources, n_rows, width))
            training.append(
                jax.device_put(values.reshape(len(values), -1, program.eval_rows, width), may_alias=True)
            )
            evaluation.append(training[-1])
        else:
            values = _stacked(arrays, (program.sources, width, n_rows))
            training.append(jax.device_put(_training_rows(tile, values)))
            evaluation.append(
                jax.device_put(values.reshape(len(values), width, -1, program.eval_rows).swapaxes(1, 2))
            )
    split_of_row = np.full(n_rows, -1, np.int32)
    for index, rows in enumerate(data.slices().values()):
        split_of_row[rows] = index
    evaluation.append(jax.device_put(split_of_row.reshape(-1, program.eval_rows)))
    tables = [TableRows.of(source, data) for source in sources] if data.is_table else []
    evaluation.append(jax.device_put(_halves(program, tables, n_rows)) if tables else None)
    scalers = {
        f"{side}_{part}": _stacked(
            [getattr(getattr(each, f"{side}_scaler"), part) for each in sources], (len(sources), width)
        )
        for side, width in [("input", widths[0]), ("target", widths[-1])]
        for part in ("center", "spread")
    }
    return Placed(
        TrainingRows(*training),
        EvaluationRows(*evaluation),
        TargetFacts(*map(np.stack, zip(*(each.facts for each in sources), strict=True))),
        np.array([len(each.inputs) for each in sources]),
        scalers,
        tables,
    )


def _halves(program: Program, tables: list[TableRows], n_rows: int) -> np.ndarray:
    """Lays out each source's halves of the validation rows in chunks, with -1 for filling."""
    halves = np.full((program.sources, n_rows), -1, np.int32)
    for index, table in enumerate(tables):
        halves[index, : len(table.halves)] = table.halves
    return halves.reshape(program.sources, -1, program.eval_rows)


def _stacked(arrays: list[np.ndarray], shape: tuple[int, ...]) -> np.ndarray:
    """Each in the corner of its own slice, among zeros."""
    size = math.prod(shape) * arrays[0].itemsize
    memory = np.zeros(size + _ALIGNMENT, np.uint8)
    stacked = memory[-memory.ctypes.data % _ALIGNMENT :][:size].view(arrays[0].dtype).reshape(shape)
    for index, array in enumerate(arrays):
        stacked[index][tuple(map(slice, array.shape))] = array
    return stacked


def _training_rows(tile: Tile, values: Float[np.ndarray, "source unit row"]) -> np.ndarray:
    """Room that is left over holds the last training row, never a row of another split."""
    program, n_train = tile.program, tile.timeline.data.n_train
    room = program.batch_capacity if program.spec.compile_key.batch_size == FULL else program.spec.n_train
    values = values[..., :n_train]
    if n_train < room:
        values = values.take(np.arange(room), axis=-1, mode="clip")
    if program.layout != "lanes" or program.spec.compile_key.is_shuffled:
        return values.swapaxes(1, 2)
    if program.config.rows_per_run:
        return values.T.take(tile.source_of_run.take(np.arange(program.runs), mode="clip"), axis=-1)
    return values.T
