"""A user's `task(rng, **options)`, called and checked."""

import dataclasses
import hashlib
from typing import Any

import numpy as np

from sweep._util.randomness import bit_stream, stream
from sweep.data.dataset import Dataset, DataShape
from sweep.plugins.collection import PluginInfo, Request
from sweep.plugins.description import code_digest
from sweep.plugins.faults import Changed, ContractError, blaming
from sweep.plugins.files import file_digest, files_read, recent_digest
from sweep.plugins.packing import Bound, Packed, Traits
from sweep.plugins.plugin import Function
from sweep.settings.identity import digest
from sweep.settings.registry import CLASSIFICATION, MAX_GUESSED_CLASSES

Arrays = list[np.ndarray]  # X_train, y_train, X_test, y_test

_NAMES = ("X_train", "y_train", "X_test", "y_test")
_PROBED_SEEDS = (0, 1, 2)
_IF_AMOUNTS = 'If y holds amounts, add problem = "regression".'


def examine_task(request: Request) -> PluginInfo:
    """The hash is of its code, the files that it reads, and what it makes for a few seeds."""
    packed, options = request.packed, request.arguments
    with _apart(packed).opened(recording=True) as task:
        # Libraries read their own files now, as they load, and caches fill.
        again, *_ = (_call(task, options, seed) for seed in _PROBED_SEEDS)
    with packed.opened(recording=True) as task:
        with files_read() as paths:
            drawn = [_call(task, options, 0)]
        for seed in _PROBED_SEEDS[1:]:
            with files_read() as its_paths:
                drawn.append(_call(task, options, seed))
            if others := [path for path in its_paths if path not in paths]:
                raise _uncovered(seed, others[0])
        if not all(map(np.array_equal, again, drawn[0], strict=True)):
            raise ContractError(
                "it gave different data for the same seed. Draw all random numbers from its rng."
            )
        classes = _classes([np.concatenate(arrays[1::2]) for arrays in drawn], request.context)
        shape = _shape(again, classes)
        for seed, arrays in zip(_PROBED_SEEDS, drawn, strict=True):
            _dataset(arrays, shape, classes, "none", seed)  # for its faults
        files, draws = {str(path): file_digest(path) for path in paths}, [*map(_digest, drawn)]
        modules = [code_digest(compile(text, file, "exec")) for file, text in packed.sources.values()]
    computation = digest(packed.code_digest, sorted(modules), [*files.values()], draws, shape.classes)
    traits = Traits(files=(*files.items(),), first_draw=draws[0])
    return PluginInfo(computation, (), packed.sources, (shape, classes), traits)


def generate(plugin: Bound, shape: DataShape, classes: tuple[Any, ...], scale: str, seed: int) -> Dataset:
    with blaming(plugin.packed.name, plugin.packed.definition):
        return _dataset(_draw(plugin, seed), shape, classes, scale, seed)


def confirm_task(plugin: Bound) -> None:
    """For a change that no file shows, as of a library or a database. It vouches for the draws before it."""
    with blaming(plugin.packed.name, plugin.packed.definition):
        if _digest(_draw(plugin, 0)) != plugin.traits.first_draw:
            raise Changed("the data that it gives")


def _draw(plugin: Bound, seed: int) -> Arrays:
    """From hashed code and files alone. A first try may read others: a library's own, as it loads."""
    hashed = dict(plugin.traits.files)
    contents = {*hashed.values()}  # on another machine, the same files may have other paths
    for _ in range(2):
        with (packed := _apart(plugin.packed)).opened(recording=True) as task, files_read() as paths:
            arrays = _call(task, plugin.fixed, seed)
        found = {str(path): recent_digest(path) for path in paths}
        if edited := [path for path, content in found.items() if hashed.get(path, content) != content]:
            raise Changed(edited[0])
        others = [path for path, content in found.items() if content not in contents]
        others += [
            module.file for name, module in packed.sources.items() if name not in plugin.packed.sources
        ]
        if not others:
            return arrays
    raise _uncovered(seed, others[0])


def _uncovered(seed: int, file: object) -> ContractError:
    return ContractError(
        f"for seed {seed} it reads {file}, which the ids do not cover, since seed 0 does not read it. Load "
        "all such files at the top of the module or, if they are a cache for each seed, turn that off."
    )


def _apart(packed: Packed) -> Packed:
    """A copy, which records for itself the modules that are imported."""
    return dataclasses.replace(packed, sources={**packed.sources})


def _digest(arrays: Arrays) -> str:
    """At the precision of training, beyond which processors differ."""
    content = hashlib.sha256()
    for array in arrays:
        with np.errstate(over="ignore"):
            content.update(np.asarray(array, np.float32 if array.dtype.kind == "f" else None).tobytes())
    return digest(content.hexdigest(), [array.shape for array in arrays])


def _call(task: Function, options: dict[str, Any], seed: int) -> Arrays:
    returned = task(np.random.Generator(bit_stream("task", seed)), **options)
    if not isinstance(returned, tuple | list) or len(returned) != len(_NAMES):
        raise ContractError(f"it must return {', '.join(_NAMES)}.")
    arrays = []
    for name, each in zip(_NAMES, returned, strict=True):
        array = np.asarray(each, np.float64 if name[0] == "X" else None)
        array = np.array(array.tolist()) if array.dtype == object else array  # numbers, or else text
        if array.ndim not in (1, 2):
            raise ContractError(f"its {name} must be rows of values, but has the shape {array.shape}.")
        if array.dtype.kind == "f" and not np.isfinite(array).all():
            raise ContractError(f"its {name} holds NaN or an infinity for seed {seed}.")
        arrays.append(array[:, None] if array.ndim == 1 else array)
    x, y, test_x, test_y = shapes = [each.shape for each in arrays]
    if (
        0 in x + y
        or (x[0], test_x[0]) != (y[0], test_y[0])
        or (test_x[0] and (x[1], y[1]) != (test_x[1], test_y[1]))
    ):
        raise ContractError(
            f"the shapes of its {', '.join(_NAMES)} do not match: {', '.join(map(str, shapes))}."
        )
    return arrays if test_x[0] else [*arrays[:2], arrays[0][:0], arrays[1][:0]]


def _classes(targets: Arrays, problem: str | None) -> tuple[Any, ...]:
    """Text, booleans, integers and two values are classes, unless `problem` says otherwise."""
    values, is_single = np.unique(np.concatenate(targets)), targets[0].shape[1] == 1
    most = {"f": 2, "i": MAX_GUESSED_CLASSES, "u": MAX_GUESSED_CLASSES}.get(values.dtype.kind, len(values))
    if not (problem == CLASSIFICATION if problem else is_single and 1 < len(values) <= most):
        return ()
    if not is_single or not 1 < len(values) <= len(targets[0]):
        raise ContractError(
            f"for classification, its y must be one column with two or more classes. {_IF_AMOUNTS}"
        )
    if (
        problem is None
        and values.dtype.kind in "iu"
        and any(len(np.unique(each)) < len(values) for each in targets)
    ):
        raise ContractError(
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
        raise ContractError(
            f"its arrays have other shapes for seed {seed} than for seed 0. They must not vary."
        )
    order = stream("rows", seed).permutation(shape.n_train)
    inputs, targets = (np.concatenate([train[order], test]) for train, test in (arrays[::2], arrays[1::2]))
    if classes and not (targets := targets == np.array(classes)).any(axis=1).all():
        raise ContractError(
            f"seed {seed} has a class that the first {len(_PROBED_SEEDS)} seeds lack. {_IF_AMOUNTS}"
        )
    return Dataset.of(inputs, targets.astype(np.float64), shape, scale)
