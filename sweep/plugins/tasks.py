"""A user's `task(rng, **options)`, called and checked."""

from __future__ import annotations

import hashlib
from typing import Any

import numpy as np

from sweep.plugins.collection import Findings, Request
from sweep.plugins.faults import Misfit
from sweep.plugins.files import files_read
from sweep.plugins.packing import Bound
from sweep.plugins.plugin import Function
from sweep.randomness import bit_stream, stream
from sweep.settings.registry import CLASSIFICATION, MAX_GUESSED_CLASSES
from sweep.tasks.dataset import Dataset, DataShape

Arrays = list[np.ndarray]  # X_train, y_train, X_test, y_test

_NAMES = ("X_train", "y_train", "X_test", "y_test")
_PROBED_SEEDS = (0, 1, 2)
_IF_AMOUNTS = 'If y holds amounts, add problem = "regression".'


def examine_task(request: Request) -> Findings:
    """The hash is of its code, the files that it reads, and what it makes for a few seeds."""
    packed = request.packed
    with packed.opened(recording=True) as task:
        again = _call(task, request.arguments, 0)  # libraries read their own files now, as they load
    with packed.opened(recording=True) as task:
        with files_read() as files:
            drawn = [_call(task, request.arguments, seed) for seed in _PROBED_SEEDS]
        if not all(map(np.array_equal, again, drawn[0])):
            raise Misfit("it gave different data for the same seed. Draw all random numbers from its rng.")
        classes = _classes([np.concatenate(arrays[1::2]) for arrays in drawn], request.context)
        shape = _shape(again, classes)
        content = hashlib.sha256(packed.code_digest.encode())
        for path in files:
            with path.open("rb") as file:
                content.update(hashlib.file_digest(file, "sha256").digest())
        for seed, arrays in zip(_PROBED_SEEDS, drawn, strict=True):
            for part in _dataset(arrays, shape, classes, "none", seed)[:2]:
                content.update(part.astype(np.float32).tobytes())
    return Findings(content.hexdigest() + str(shape.classes), (), packed.sources, (shape, classes))


def generate(plugin: Bound, shape: DataShape, classes: tuple[Any, ...], scale: str, seed: int) -> Dataset:
    with plugin.packed.opened() as task:
        return _dataset(_call(task, plugin.fixed, seed), shape, classes, scale, seed)


def _call(task: Function, options: dict[str, Any], seed: int) -> Arrays:
    returned = task(np.random.Generator(bit_stream("task", seed)), **options)
    if not isinstance(returned, tuple | list) or len(returned) != len(_NAMES):
        raise Misfit(f"it must return {', '.join(_NAMES)}.")
    arrays = []
    for name, each in zip(_NAMES, returned, strict=True):
        array = np.asarray(each, np.float64 if name[0] == "X" else None)
        array = np.array(array.tolist()) if array.dtype == object else array  # numbers, or else text
        if array.ndim not in (1, 2):
            raise Misfit(f"its {name} must be rows of values, but has the shape {array.shape}.")
        if array.dtype.kind == "f" and not np.isfinite(array).all():
            raise Misfit(f"its {name} holds NaN or an infinity for seed {seed}.")
        arrays.append(array[:, None] if array.ndim == 1 else array)
    x, y, test_x, test_y = shapes = [each.shape for each in arrays]
    if (
        0 in x + y
        or (x[0], test_x[0]) != (y[0], test_y[0])
        or (test_x[0] and (x[1], y[1]) != (test_x[1], test_y[1]))
    ):
        raise Misfit(f"the shapes of its {', '.join(_NAMES)} do not match: {', '.join(map(str, shapes))}.")
    return arrays if test_x[0] else [*arrays[:2], arrays[0][:0], arrays[1][:0]]


def _classes(targets: Arrays, problem: str | None) -> tuple[Any, ...]:
    """Text, booleans, integers and two values are classes, unless `problem` says otherwise."""
    values, is_single = np.unique(np.concatenate(targets)), targets[0].shape[1] == 1
    most = {"f": 2, "i": MAX_GUESSED_CLASSES, "u": MAX_GUESSED_CLASSES}.get(values.dtype.kind, len(values))
    if not (problem == CLASSIFICATION if problem else is_single and 1 < len(values) <= most):
        return ()
    if not is_single or not 1 < len(values) <= len(targets[0]):
        raise Misfit(f"for classification, its y must be one column with two or more classes. {_IF_AMOUNTS}")
    if (
        problem is None
        and values.dtype.kind in "iu"
        and any(len(np.unique(each)) < len(values) for each in targets)
    ):
        raise Misfit(
            f'its y has other whole numbers for each seed. {_IF_AMOUNTS} If not, "{CLASSIFICATION}".'
        )
    is_whole = values.dtype.kind == "f" and not (values % 1).any()
    return tuple((values.astype(int) if is_whole else values).tolist())


def _shape(arrays: Arrays, classes: tuple[Any, ...]) -> DataShape:
    x, y, test_x, _ = arrays
    splits = tuple((name, len(rows)) for name, rows in [("train", x), ("test", test_x)] if len(rows))
    return DataShape(x.shape[1], len(classes) or y.shape[1], splits, tuple(map(str, classes)))


def _dataset(arrays: Arrays, shape: DataShape, classes: tuple[Any, ...], scale: str, seed: int) -> Dataset:
    """The training rows are shuffled, since they may come sorted."""
    if _shape(arrays, classes) != shape:
        raise Misfit(f"its arrays have other shapes for seed {seed} than for seed 0. They must not vary.")
    order = stream("rows", seed).permutation(shape.n_train)
    inputs, targets = (np.concatenate([train[order], test]) for train, test in (arrays[::2], arrays[1::2]))
    if classes and not (targets := targets == np.array(classes)).any(axis=1).all():
        raise Misfit(f"seed {seed} has a class that the first {len(_PROBED_SEEDS)} seeds lack. {_IF_AMOUNTS}")
    return Dataset.of(inputs, targets.astype(np.float64), shape, scale)
