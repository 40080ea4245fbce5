"""Random grids against a plain model of their expansion, which shares no code with sweep."""

import collections
import json
from typing import NamedTuple

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from sweep import InputError
from sweep.grid import read_grid

# Each value as results store it, with other ways to write it.
SPELLINGS = {
    "degree": {1: [1.0, "1"], 2: ["2e0"], 3: [" 3"]},
    "hidden": {"0": [0], "4": [4, 4.0], "4x2": ["4 X 2", "4.0x2"], "32": [32]},
    "activation": {"relu": ["ReLU"], "tanh": ["2*tanh"], "sin+elu": ["sin + elu"]},
    "optimizer": {"adam": ["Adam"], "sgd": [" SGD"], "rmsprop": [], "lion": []},
    "learning_rate": {0.001: ["1e-3"], 0.01: [0.1 * 0.1], 0.5: [".5"]},
    "momentum": {0.0: [0, -0.0], 0.9: ["0.90"]},
    "b1": {0.9: [], 0.3: [0.1 + 0.2]},
    "schedule": {"constant": [], "cosine": ["Cosine"]},
    "warmup": {0.0: [0], 0.25: []},
    "dropout": {0.0: [], 0.5: ["5e-1"]},
    "save_weights": {True: ["true"], False: ["False"]},
}
LABELS = ["size", "kind", "family"]
RANDOMS = st.randoms(use_true_random=True)  # seeded; drawing each choice would give mostly trivial grids


class Case(NamedTuple):
    given: dict  # stored values, and `seeds` as a tuple
    axes: dict  # for each axis, a list of values or a dict of cases


def decided(case):
    return {*case.given}.union(*(columns(*axis) for axis in case.axes.items()))


def columns(name, axis):
    return {name}.union(*map(decided, axis.values() if isinstance(axis, dict) else ()))


def random_case(random, taken=frozenset(), depth=0):
    """`taken` is what the axes beside those above this case decide."""

    def some(items, least, most):
        return random.sample(items, min(len(items), random.randint(least, most)))

    free = [name for name in SPELLINGS if name not in taken]
    case = Case({name: random.choice([*SPELLINGS[name]]) for name in some(free, 0, 2)}, {})
    if "seeds" not in taken and random.random() < 0.3:
        case.given["seeds"] = tuple(sorted(some(range(4), 1, 3)))
    for name in some([*LABELS, "optimizer", *SPELLINGS], *[(1, 4), (0, 2), (0, 1), (0, 0)][depth]):
        if name in taken:
            continue
        values = some([*SPELLINGS.get(name, "abc")], 1 + (depth == 0), 3)
        if name in LABELS or random.random() < 0.3:
            case.axes[name] = {value: random_case(random, taken | {name}, depth + 1) for value in values}
        else:
            case.axes[name] = values + some(values, 0, 1)
        taken |= columns(name, case.axes[name])
    return case


def random_grid(random, *, valid=True):
    while True:
        root = random_case(random)
        if len(combinations(root)) < 200 and bool(model(root)[1]) != valid:
            return root


def combinations(case):
    """Each one's settings and labels, and the named cases that led to it."""
    found = [(case.given, [])]
    for name, axis in case.axes.items():
        options = []
        for value in axis:
            if isinstance(axis, list):
                options.append(({name: value}, []))
            else:
                inner = combinations(axis[value])
                options += [({name: value} | own, [(id(axis), value), *path]) for own, path in inner]
        found = [(ours | theirs, path + more) for ours, path in found for theirs, more in options]
    return found


def resolved(given):
    optimizer, hidden = given.get("optimizer", "adam"), given.get("hidden", "32")
    defaults = {
        "degree": 3,
        "hidden": "32",
        "optimizer": "adam",
        "schedule": "constant",
        "save_weights": True,
    }
    defaults["learning_rate"] = 0.01 if optimizer == "sgd" else 0.001
    defaults |= {"momentum": 0.0} if optimizer in ("sgd", "rmsprop") else {"b1": 0.9}
    defaults |= {"activation": "relu", "dropout": 0.0} if hidden != "0" else {}
    defaults |= {"warmup": 0.0} if given.get("schedule") == "cosine" else {}
    return frozenset((name, given.get(name, default)) for name, default in defaults.items())


def model(root):
    """The cells in order, each with its labels and seeds, and what a user would be told is wrong."""
    cells, reached, written = {}, collections.defaultdict(set), set()
    idle = set(SPELLINGS)
    for values, path in combinations(root):
        cell, labels = resolved(values), {item for item in values.items() if item[0] in LABELS}
        known_labels, seeds = cells.get(cell, (labels, set()))
        cells[cell] = known_labels & labels, seeds | {*values.get("seeds", [0])}
        written |= values.keys()
        idle -= values.keys() & dict(cell).keys()
        for step in path:
            reached[step].add(cell)
    faults = [f"{name}: it applies to no cell" for name in idle & written]
    if len({(axis, frozenset(its)) for (axis, _), its in reached.items()}) < len(reached):
        faults.append("say the same thing")
    return cells, faults


def found(grid):
    return {
        frozenset(item for item in cell.settings.items() if item[0] in SPELLINGS): (
            {*cell.labels.items()},
            {*cell.seeds},
        )
        for cell in grid.cells
    }


def table(case, random=None):
    """As a dict; with `random`, in another order and other spellings."""

    def spelt(name, value):
        others = SPELLINGS.get(name, {}).get(value, [])
        return random.choice([value, *others]) if random else value

    def ordered(items):
        items = list(items)
        return random.sample(items, len(items)) if random else items

    axes = {
        name: [spelt(name, value) for value in ordered(axis)]
        if isinstance(axis, list)
        else {str(spelt(name, value)): table(axis[value], random) for value in ordered(axis)}
        for name, axis in ordered(case.axes.items())
    }
    return dict(
        ordered([*((name, spelt(name, value)) for name, value in case.given.items()), ("axes", axes)])
    )


def toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json.dumps(key)} = {toml(item)}" for key, item in value.items()) + "}"
    return json.dumps(value)


def read(written, overrides=None):
    return read_grid({"task": "polynomial", **written}, overrides)


@given(RANDOMS)
def test_a_grid_with_an_idle_setting_or_twin_cases_is_refused(random):
    root = random_grid(random, valid=False)
    with pytest.raises(InputError, match="|".join(model(root)[1])):
        read(table(root, random))


@given(RANDOMS)
def test_a_grid_has_the_models_cells_however_it_is_written(tmp_path_factory, random):
    root = random_grid(random)
    cells, grid = model(root)[0], read(table(root))
    assert [*found(grid).items()] == [*cells.items()]
    assert len({cell.id for cell in grid.cells}) == len(grid.cells) == len(cells)
    file = tmp_path_factory.getbasetemp() / "model.toml"
    lines = (f"{key} = {toml(value)}\n" for key, value in table(root, random).items())
    file.write_text("".join(lines) + 'task = "polynomial"', encoding="utf-8")
    respelt = read_grid(file)
    assert found(respelt) == cells
    ids = [dict(zip(found(form), (cell.id for cell in form.cells), strict=True)) for form in (grid, respelt)]
    assert ids[0] == ids[1]
    cell = random.choice(list(cells))
    assert read(dict(cell)).cells[0].id == ids[0][cell]


def overridden(case, name, values):
    """With these values, or these of its cases, wherever that axis stands."""
    axes = {}
    for key, axis in case.axes.items():
        if isinstance(axis, dict):
            axis = {value: overridden(inner, name, values) for value, inner in axis.items()}
        if key == name and name in LABELS:
            axis = {value: inner for value, inner in axis.items() if value in values}
        elif key == name:
            axis = (
                {value: axis.get(value, Case({}, {})) for value in values} if type(axis) is dict else values
            )
        axes[key] = axis
    return Case(case.given, axes)


def inner_cases(case):
    for axis in case.axes.values():
        for inner in axis.values() if isinstance(axis, dict) else ():
            yield inner
            yield from inner_cases(inner)


@settings(max_examples=150)
@given(RANDOMS)
def test_an_override_has_the_models_effect_or_is_refused(random):
    root = random_grid(random)
    axes = [axis for case in (root, *inner_cases(root)) for axis in case.axes.items()]
    name, known = random.choice([*axes, random.choice([*SPELLINGS.items()])])
    known = [*SPELLINGS.get(name, known)]
    values = random.sample(known, random.randint(1, len(known)))
    changed = overridden(root, name, values)
    if name in root.given or name not in dict(axes):
        changed = Case(changed.given, {name: values} | changed.axes)
    assume(combinations(changed))
    cells, faults = model(changed)
    refusals = [f"set {name}"] * any(name in case.given for case in inner_cases(root))
    if any(name in dict(resolved(chosen)) and name not in chosen for chosen, _ in combinations(changed)):
        refusals.append("an axis of some cases only")
    refusals += [fault for fault in faults if fault.startswith(f"{name}:")]
    for override in (values, ",".join(map(str, values))):
        try:
            grid = read(table(root), {name: override})
        except InputError as error:
            assert any(fault in str(error) for fault in refusals + faults)
        else:
            assert not refusals and found(grid) == cells
