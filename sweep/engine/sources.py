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

from sweep._util.integers import ceil_div
from sweep.data.scoring.measures import TargetFacts
from sweep.data.tasks import drawing
from sweep.data.tasks.generated import DatasetRef
from sweep.data.tasks.source import CacheMiss, Source
from sweep.engine.cpu_device import on_cpu
from sweep.engine.evaluation import EvaluationRows
from sweep.engine.layouts import run_axis
from sweep.engine.rows import TableRows
from sweep.engine.staging import filled
from sweep.engine.training_rows import CopyPerRun, Shuffled, SourcesFirst, SourcesLast, TrainingRows
from sweep.spec.program import Program
from sweep.spec.tile import Tile

if TYPE_CHECKING:
    from jaxtyping import Float

_ALIGNMENT = 64  # bytes. A CPU device uses an array so aligned without copying it


class Placed(NamedTuple):
    """A tile's data sets on its device, and what the host keeps of them."""

    training: TrainingRows
    evaluation: EvaluationRows
    facts: TargetFacts  # this and the rest have an entry per source
    n_inputs: np.ndarray
    scalers: dict[str, Float[np.ndarray, "source unit"]]
    tables: list[TableRows]  # none for a generated task


_sources: cachetools.LRUCache[Hashable, Source] = cachetools.LRUCache(128 << 20, lambda source: source.nbytes)
_sources_lock = threading.Lock()
# Those of the last tiles on each device. A large table is held here and nowhere else.
_placed: defaultdict[Any, dict[Any, Placed]] = defaultdict(dict)


def place(tile: Tile, supplied: dict[str, Any], foreign: Collection[str], device: Any) -> Placed | CacheMiss:
    """Puts a tile's data sets on its device, unless they are there already.

    `foreign` are the plugged tasks that this machine cannot draw as they were hashed.
    """
    placed = _placed[device]
    key = _placement_key(tile)
    if key not in placed:
        sources = _find_sources(tile, supplied, foreign)
        missing = [str(reference) for reference, source in sources.items() if source is None]
        if missing:
            return CacheMiss(missing)
        n_kept = 0 if tile.program.platform == "cpu" else 1  # an accelerator has two tiles at a time
        while len(placed) > n_kept:
            del placed[next(iter(placed))]
        placed[key] = _place(tile, [source for source in sources.values() if source])
    supplied.clear()  # the caller would keep a large table alive while it trains
    placed[key] = placed.pop(key)  # it is now the latest
    return placed[key]


def draw(references: Sequence[DatasetRef], platform: str = "cpu") -> list[Source]:
    """Draws data sets for a worker on `platform`. Beside an accelerator, the other cores are free to help."""
    with on_cpu():
        return drawing.draw(references) if platform == "cpu" else drawing.draw_on_all_cores(references)


def _placement_key(tile: Tile) -> Hashable:
    """Returns a key that is equal for tiles whose arrays on the device are the same."""
    program = tile.program
    form: Hashable = program
    if program.spec.holds_one_copy:  # a large table serves any program that pads it alike
        form = (program.spec.model.n_inputs, program.sources, program.n_rows, program.eval_rows)
    source_of_run = tile.source_of_run.tobytes() if program.config.rows_per_run else None
    return tile.sources, form, source_of_run


def _find_sources(
    tile: Tile, supplied: dict[str, Any], foreign: Collection[str]
) -> dict[Hashable, Source | None]:
    """Takes each data set from the cache or from what was sent along, or else draws it if it can."""
    with _sources_lock:
        sources = {
            reference: _sources.get(reference) or supplied.get(str(reference)) for reference in tile.sources
        }
    to_draw = [
        reference
        for reference, source in sources.items()
        if source is None
        and isinstance(reference, DatasetRef)
        and reference.data.content["task"] not in foreign
    ]
    sources.update(zip(to_draw, draw(to_draw, tile.program.platform), strict=True))
    with _sources_lock:
        for reference, source in sources.items():
            if source and source.nbytes <= _sources.maxsize:
                _sources[reference] = source
    return sources


def _place(tile: Tile, sources: list[Source]) -> Placed:
    program = tile.program
    data = tile.timeline.data
    model = program.spec.model
    n_rows = ceil_div(program.n_rows, program.eval_rows) * program.eval_rows

    inputs = _place_columns(tile, [source.inputs for source in sources], model.n_inputs, n_rows)
    targets = _place_columns(tile, [source.targets for source in sources], model.n_outputs, n_rows)
    split_of_row = np.full(n_rows, -1, np.int32)
    for index, rows in enumerate(data.slices().values()):
        split_of_row[rows] = index
    tables = [TableRows.of(source, data) for source in sources] if data.is_table else []
    evaluation = EvaluationRows(
        inputs.evaluation,
        targets.evaluation,
        split=jax.device_put(split_of_row.reshape(-1, program.eval_rows)),
        half=jax.device_put(_halves(program, tables, n_rows)) if tables else None,
    )

    scalers = {}
    for side, width in [("input", model.n_inputs), ("target", model.n_outputs)]:
        of_sources = [getattr(source, f"{side}_scaler") for source in sources]
        for part in ("center", "spread"):
            arrays = [getattr(scaler, part) for scaler in of_sources]
            scalers[f"{side}_{part}"] = _stack_padded(arrays, (len(sources), width))
    facts = zip(*(source.facts for source in sources), strict=True)
    return Placed(
        training=_training_form(program)(inputs.training, targets.training),
        evaluation=evaluation,
        facts=TargetFacts(*map(np.stack, facts)),
        n_inputs=np.array([len(source.inputs) for source in sources]),
        scalers=scalers,
        tables=tables,
    )


class _Columns(NamedTuple):
    """The inputs or the targets of a tile's data sets, on its device."""

    training: jax.Array
    evaluation: jax.Array


def _place_columns(
    tile: Tile, arrays: list[Float[np.ndarray, "unit row"]], width: int, n_rows: int
) -> _Columns:
    program = tile.program
    if program.spec.holds_one_copy:
        values = _stack_padded([array.T for array in arrays], (program.sources, n_rows, width))
        only_copy = jax.device_put(values.reshape(len(values), -1, program.eval_rows, width), may_alias=True)
        return _Columns(only_copy, only_copy)
    values = _stack_padded(arrays, (program.sources, width, n_rows))
    in_chunks = values.reshape(len(values), width, -1, program.eval_rows).swapaxes(1, 2)
    return _Columns(jax.device_put(_training_part(tile, values)), jax.device_put(in_chunks))


def _training_form(program: Program) -> type[TrainingRows]:
    if program.spec.compile_key.is_shuffled:
        return Shuffled
    if run_axis(program) == 0:
        return SourcesFirst
    return CopyPerRun if program.config.rows_per_run else SourcesLast


def _training_part(tile: Tile, values: Float[np.ndarray, "source unit row"]) -> np.ndarray:
    """Takes the training rows. Spare capacity holds the last of them, never a row of another split."""
    program = tile.program
    n_train = tile.timeline.data.n_train
    capacity = program.batch_capacity if program.spec.is_full_batch else program.spec.n_train
    values = values[..., :n_train]
    if n_train < capacity:
        values = values.take(np.arange(capacity), axis=-1, mode="clip")
    return _training_form(program).arrange(values, filled(tile.source_of_run, program.runs))


def _halves(program: Program, tables: list[TableRows], n_rows: int) -> np.ndarray:
    """Lays out each source's halves of the validation rows in chunks, with -1 for filling."""
    halves = np.full((program.sources, n_rows), -1, np.int32)
    for index, table in enumerate(tables):
        halves[index, : len(table.halves)] = table.halves
    return halves.reshape(program.sources, -1, program.eval_rows)


def _stack_padded(arrays: list[np.ndarray], shape: tuple[int, ...]) -> np.ndarray:
    """Stacks arrays in aligned memory, each in the corner of its own slice of zeros."""
    n_bytes = math.prod(shape) * arrays[0].itemsize
    memory = np.zeros(n_bytes + _ALIGNMENT, np.uint8)
    start = -memory.ctypes.data % _ALIGNMENT
    stacked = memory[start : start + n_bytes].view(arrays[0].dtype).reshape(shape)
    for index, array in enumerate(arrays):
        corner = tuple(map(slice, array.shape))
        stacked[index][corner] = array
    return stacked
