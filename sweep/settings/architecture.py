"""The notation for hidden layers ("8x8") and for their activations ("2*sigmoid+sinpi/relu")."""

import functools
import itertools
from typing import Any

from sweep.settings.limits import MAX_DEPTH, MAX_WIDTH
from sweep.settings.registry import ACTIVATIONS, named_or_plugged
from sweep.settings.values import integer, is_list, shown

_TOO_DEEP = f"a network may have at most {MAX_DEPTH} hidden layers. Use fewer."


def hidden_layout(value: Any) -> str:
    """The stored form of `hidden`: "8x8", or "0" for a linear model."""
    if isinstance(value, str):
        parts = value.lower().replace("\N{MULTIPLICATION SIGN}", "x").split("x")
    else:
        parts = list(value) if is_list(value) else [value]
    if len(parts) > MAX_DEPTH:
        raise ValueError(_TOO_DEEP)
    try:
        widths = [integer(0 if len(parts) == 1 else 1, MAX_WIDTH)(part) for part in parts]
    except ValueError:
        raise ValueError(
            f'expected widths of at most {MAX_WIDTH:,}, such as 32, "8x8" or [8, 8], or 0 for a linear '
            f"model, got {shown(value)}."
        ) from None
    return "x".join(map(str, widths)) or "0"


@functools.lru_cache(4096)
def hidden_widths(hidden: str) -> tuple[int, ...]:
    return () if hidden == "0" else tuple(map(int, hidden.split("x")))


def activation_mix(value: Any) -> str:
    """`activation` in a standard spelling, not yet matched to any layers."""
    if not isinstance(value, str):
        raise ValueError(f'expected text such as "relu" or "2*sigmoid+sinpi", got {shown(value)}.')
    if value.count("/") >= MAX_DEPTH:
        raise ValueError(_TOO_DEEP)
    return "/".join(_spell(_pattern(layer)) for layer in value.split("/"))


@functools.lru_cache(4096)
def fit_activation(activation: str, hidden: str) -> str:
    """The shortest spelling of `activation`, once it is known to fit these layers."""
    patterns, widths = [_pattern(layer) for layer in activation.split("/")], hidden_widths(hidden)
    if len(patterns) not in (1, len(widths)):
        raise ValueError(
            f'"{activation}" names {len(patterns)} layers, but hidden = "{hidden}" has {len(widths)}. '
            "Give one activation, or one per layer."
        )
    for pattern, width in zip(itertools.cycle(patterns), widths):
        if len(pattern) > width:
            raise ValueError(
                f'"{_spell(pattern)}" needs {len(pattern)} units, but hidden = "{hidden}" has a layer of '
                f"{width}. Widen the layer or shorten the mix."
            )
    layers = [_spell(_period(pattern)) for pattern in patterns]
    return layers[0] if len(set(layers)) == 1 else "/".join(layers)


@functools.lru_cache(256)
def unit_activations(activation: str, widths: tuple[int, ...]) -> tuple[tuple[str, ...], ...]:
    """The activation of every unit of every hidden layer."""
    layers = itertools.cycle(activation.split("/"))
    return tuple(tuple(itertools.islice(itertools.cycle(_pattern(next(layers))), width)) for width in widths)


def _pattern(layer: str) -> list[str]:
    units: list[str] = []
    for term in layer.split("+"):
        count, star, name = term.rpartition("*")
        if star and name.strip().isdigit() and count.strip().isidentifier():
            raise ValueError(f'the count comes first: write "{name.strip()}*{count.strip()}".')
        try:
            times = integer(1, MAX_WIDTH - len(units))(count if star else 1)
        except ValueError:
            raise ValueError(
                f'a mix has whole counts of 1 or more, as in "2*sigmoid+sinpi", and at most {MAX_WIDTH:,} '
                f"units in all, got {shown(layer)}."
            ) from None
        units += [named_or_plugged(ACTIVATIONS)(name)] * times
    return units


def _period(units: list[str]) -> list[str]:
    sizes = (size for size in range(1, len(units) + 1) if len(units) % size == 0)
    return next(units[:size] for size in sizes if units[:size] * (len(units) // size) == units)


def _spell(units: list[str]) -> str:
    counts = ((len(list(same)), name) for name, same in itertools.groupby(units))
    return "+".join(name if count == 1 else f"{count}*{name}" for count, name in counts)
