"""Calls a user's `task(rng, **options)`, checks what it returns, and hashes it."""

import dataclasses
import hashlib
from typing import Any, NamedTuple

import numpy as np

from sweep._util.randomness import bit_stream, stream
from sweep.data.dataset import Dataset, DataShape
from sweep.plugins.collection import PluginInfo, Request
from sweep.plugins.description import code_digest
from sweep.plugins.faults import ContractError, PluginChanged, blaming
from sweep.plugins.files import file_digest, files_read, recent_digest
from sweep.plugins.packing import Bound, Packed, Traits
from sweep.plugins.plugin import Function
from sweep.settings.identity import digest
from sweep.settings.registry import CLASSIFICATION, MAX_GUESSED_CLASSES

_PROBED_SEEDS = (0, 1, 2)
_REGRESSION_HINT = 'If y holds amounts, add problem = "regression".'
# By NumPy's kind of type, the most different values that are taken for classes. Other kinds have no limit.
_MAX_CLASSES_BY_KIND = {"f": 2, "i": MAX_GUESSED_CLASSES, "u": MAX_GUESSED_CLASSES}


class _Arrays(NamedTuple):
    """What a task returns for one seed, each with two axes. Messages show the names of the fields."""

    X_train: np.ndarray
    y_train: np.ndarray
    X_test: np.ndarray
    y_test: np.ndarray


def validate_task(request: Request) -> PluginInfo:
    """Checks a task on a few seeds, and finds its shape and its classes.

    Its hash is of its code, the files that it reads, and what it makes for those seeds.
    """
    packed = request.packed
    options = request.arguments
    with _with_own_sources(packed).opened(recording=True) as task:
        # Libraries read their own files now, as they load, and caches fill.
        warm_up, *_ = [_call(task, options, seed) for seed in _PROBED_SEEDS]
    with packed.opened(recording=True) as task:
        with files_read() as paths:
            draws = [_call(task, options, 0)]
        for seed in _PROBED_SEEDS[1:]:
            with files_read() as seed_paths:
                draws.append(_call(task, options, seed))
            unhashed = [path for path in seed_paths if path not in paths]
            if unhashed:
                raise _unhashed_file_error(seed, unhashed[0])
        if not all(map(np.array_equal, warm_up, draws[0], strict=True)):
            raise ContractError(
                "it gave different data for the same seed. Draw all random numbers from its rng."
            )

        targets = [np.concatenate([arrays.y_train, arrays.y_test]) for arrays in draws]
        classes = _infer_classes(targets, request.context)
        shape = _shape_of(warm_up, classes)
        for seed, arrays in zip(_PROBED_SEEDS, draws, strict=True):
            _to_dataset(arrays, shape, classes, "none", seed)  # only for its checks

        file_digests = {str(path): file_digest(path) for path in paths}
        draw_digests = [_digest(arrays) for arrays in draws]
        module_digests = [code_digest(compile(text, file, "exec")) for file, text in packed.sources.values()]
    computation = digest(
        packed.code_digest, sorted(module_digests), list(file_digests.values()), draw_digests, shape.classes
    )
    traits = Traits(files=tuple(file_digests.items()), first_draw=draw_digests[0])
    return PluginInfo(computation, (), packed.sources, (shape, classes), traits)


def generate(plugin: Bound, shape: DataShape, classes: tuple[Any, ...], scale: str, seed: int) -> Dataset:
    """Generates the rows of a user's task for one seed."""
    with blaming(plugin.packed.name, plugin.packed.definition):
        return _to_dataset(_draw(plugin, seed), shape, classes, scale, seed)


def confirm_task(plugin: Bound) -> None:
    """Checks that a task still gives the data that was hashed, which vouches for the draws before.

    This catches a change that no file shows, as of a library or a database.
    """
    plugin.require_same_hash(
        lambda: _digest(_draw(plugin, 0)), plugin.traits.first_draw, "the data that it gives"
    )


def _draw(plugin: Bound, seed: int) -> _Arrays:
    """Calls a task, and checks that it used only the code and the files that were hashed.

    It has two attempts, since the first may read other files: a library's own, as it loads.
    """
    hashed = dict(plugin.traits.files)
    known_digests = set(hashed.values())  # on another machine, the same files may have other paths
    for _ in range(2):
        packed = _with_own_sources(plugin.packed)
        with packed.opened(recording=True) as task, files_read() as paths:
            arrays = _call(task, plugin.fixed, seed)
        current = {str(path): recent_digest(path) for path in paths}
        for path, content in current.items():
            if path in hashed and hashed[path] != content:
                raise PluginChanged(path)
        unhashed = [path for path, content in current.items() if content not in known_digests]
        new_modules = [module for name, module in packed.sources.items() if name not in plugin.packed.sources]
        unhashed += [module.file for module in new_modules]
        if not unhashed:
            return arrays
    raise _unhashed_file_error(seed, unhashed[0])


def _unhashed_file_error(seed: int, file: object) -> ContractError:
    return ContractError(
        f"for seed {seed} it reads {file}, which the ids do not cover, since seed 0 does not read it. Load "
        "all such files at the top of the module or, if they are a cache for each seed, turn that off."
    )


def _with_own_sources(packed: Packed) -> Packed:
    """Copies a plug-in, so that the modules that it imports are recorded in the copy alone."""
    return dataclasses.replace(packed, sources=dict(packed.sources))


def _digest(arrays: _Arrays) -> str:
    """Hashes arrays at the precision of training, beyond which processors differ."""
    content = hashlib.sha256()
    for array in arrays:
        dtype = np.float32 if array.dtype.kind == "f" else None
        with np.errstate(over="ignore"):
            content.update(np.asarray(array, dtype).tobytes())
    return digest(content.hexdigest(), [array.shape for array in arrays])


def _call(task: Function, options: dict[str, Any], seed: int) -> _Arrays:
    """Calls a task with the generator of a seed, and checks what it returns."""
    returned = task(np.random.Generator(bit_stream("task", seed)), **options)
    names = _Arrays._fields
    if not isinstance(returned, tuple | list) or len(returned) != len(names):
        raise ContractError(f"it must return {', '.join(names)}.")
    arrays = _Arrays(*[_to_matrix(name, value, seed) for name, value in zip(names, returned, strict=True)])
    if not _have_matching_shapes(arrays):
        shapes = ", ".join(str(array.shape) for array in arrays)
        raise ContractError(f"the shapes of its {', '.join(names)} do not match: {shapes}.")
    if not len(arrays.X_test):  # empty arrays may come in any width and type
        return arrays._replace(X_test=arrays.X_train[:0], y_test=arrays.y_train[:0])
    return arrays


def _to_matrix(name: str, value: Any, seed: int) -> np.ndarray:
    """Converts one of the values that a task returned to an array of rows and columns."""
    array = np.asarray(value, np.float64 if name.startswith("X") else None)
    if array.dtype == object:
        array = np.array(array.tolist())  # numbers, or else text
    if array.ndim not in (1, 2):
        raise ContractError(f"its {name} must be rows of values, but has the shape {array.shape}.")
    if array.dtype.kind == "f" and not np.isfinite(array).all():
        raise ContractError(f"its {name} holds NaN or an infinity for seed {seed}.")
    return array[:, None] if array.ndim == 1 else array


def _have_matching_shapes(arrays: _Arrays) -> bool:
    """Tells whether there are training rows, each X is as long as its y, and test rows are as wide."""
    X_train, y_train, X_test, y_test = arrays
    if not (X_train.size and y_train.size):
        return False
    if len(X_train) != len(y_train) or len(X_test) != len(y_test):
        return False
    return not len(X_test) or (X_test.shape[1] == X_train.shape[1] and y_test.shape[1] == y_train.shape[1])


def _infer_classes(targets: list[np.ndarray], problem: str | None) -> tuple[Any, ...]:
    """Lists the classes in the targets of the probed seeds. Regression has none.

    Text, booleans, integers and two values are classes, unless `problem` says otherwise.
    """
    values = np.unique(np.concatenate(targets))
    kind = values.dtype.kind
    n_rows, n_columns = targets[0].shape
    if problem:
        is_classification = problem == CLASSIFICATION
    else:
        max_classes = _MAX_CLASSES_BY_KIND.get(kind, len(values))
        is_classification = n_columns == 1 and 1 < len(values) <= max_classes
    if not is_classification:
        return ()

    if n_columns != 1 or not 1 < len(values) <= n_rows:
        raise ContractError(
            f"for classification, its y must be one column with two or more classes. {_REGRESSION_HINT}"
        )
    is_guess_from_integers = problem is None and kind in "iu"
    if is_guess_from_integers and any(len(np.unique(y)) < len(values) for y in targets):
        raise ContractError(
            f'its y has other whole numbers for each seed. {_REGRESSION_HINT} If not, "{CLASSIFICATION}".'
        )
    if kind == "f" and not (values % 1).any():
        values = values.astype(int)
    return tuple(values.tolist())


def _shape_of(arrays: _Arrays, classes: tuple[Any, ...]) -> DataShape:
    counts = {"train": len(arrays.X_train), "test": len(arrays.X_test)}
    return DataShape(
        n_inputs=arrays.X_train.shape[1],
        n_outputs=len(classes) or arrays.y_train.shape[1],
        splits=tuple((split, count) for split, count in counts.items() if count),
        classes=tuple(map(str, classes)),
    )


def _to_dataset(
    arrays: _Arrays, shape: DataShape, classes: tuple[Any, ...], scale: str, seed: int
) -> Dataset:
    """Joins a task's arrays into a data set. The training rows are shuffled, since they may come sorted."""
    if _shape_of(arrays, classes) != shape:
        raise ContractError(
            f"its arrays have other shapes for seed {seed} than for seed 0. They must not vary."
        )
    order = stream("rows", seed).permutation(shape.n_train)
    inputs = np.concatenate([arrays.X_train[order], arrays.X_test])
    targets = np.concatenate([arrays.y_train[order], arrays.y_test])
    if classes:
        targets = targets == np.array(classes)  # one-hot
        if not targets.any(axis=1).all():
            raise ContractError(
                f"seed {seed} has a class that the first {len(_PROBED_SEEDS)} seeds lack. {_REGRESSION_HINT}"
            )
    return Dataset.of(inputs, targets.astype(np.float64), shape, scale)
