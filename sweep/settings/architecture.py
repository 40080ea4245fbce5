"""Parses the notation for hidden layers ("8x8") and for their activations ("2*sigmoid+sinpi/relu")."""

import functools
import itertools
from typing import Any

from sweep.settings.limits import MAX_DEPTH, MAX_WIDTH
from sweep.settings.registry import ACTIVATIONS, builtin_or_plugin
from sweep.settings.values import format_value, integer, is_list

_TOO_DEEP = f"a network may have at most {MAX_DEPTH} hidden layers. Use fewer."
_parse_activation = builtin_or_plugin(ACTIVATIONS)


def hidden_layout(value: Any) -> str:
    """Parses `hidden` into its stored form: "8x8", or "0" for a linear model."""
    if isinstance(value, str):
        parts = value.lower().replace("\N{MULTIPLICATION SIGN}", "x").split("x")
    else:
        parts = list(value) if is_list(value) else [value]
    if len(parts) > MAX_DEPTH:
        raise ValueError(_TOO_DEEP)
    min_width = 0 if len(parts) == 1 else 1  # only a lone 0 means a linear model
    parse_width = integer(min_width, MAX_WIDTH)
    try:
        widths = [parse_width(part) for part in parts]
    except ValueError:
        raise ValueError(
            f'expected widths of at most {MAX_WIDTH:,}, such as 32, "8x8" or [8, 8], or 0 for a linear '
            f"model, got {format_value(value)}."
        ) from None
    return "x".join(map(str, widths)) or "0"


@functools.lru_cache(4096)
def hidden_widths(hidden: str) -> tuple[int, ...]:
    """Returns the layers' widths from the stored form of `hidden`."""
    return () if hidden == "0" else tuple(map(int, hidden.split("x")))


def activation_mix(value: Any) -> str:
    """Parses `activation` into a standard spelling, without matching it to any layers."""
    if not isinstance(value, str):
        raise ValueError(f'expected text such as "relu" or "2*sigmoid+sinpi", got {format_value(value)}.')
    if value.count("/") >= MAX_DEPTH:
        raise ValueError(_TOO_DEEP)
    return "/".join(_format_pattern(_parse_pattern(layer)) for layer in value.split("/"))


@functools.lru_cache(4096)
def fit_activation(activation: str, hidden: str) -> str:
    """Checks that `activation` fits these layers, and returns its shortest spelling."""
    patterns = [_parse_pattern(layer) for layer in activation.split("/")]
    widths = hidden_widths(hidden)
    if len(patterns) not in (1, len(widths)):
        raise ValueError(
            f'"{activation}" names {len(patterns)} layers, but hidden = "{hidden}" has {len(widths)}. '
            "Give one activation, or one per layer."
        )
    for pattern, width in zip(itertools.cycle(patterns), widths):
        if len(pattern) > width:
            raise ValueError(
                f'"{_format_pattern(pattern)}" needs {len(pattern)} units, but hidden = "{hidden}" has a '
                f"layer of {width}. Widen the layer or shorten the mix."
            )
    layers = [_format_pattern(_shortest_repeat(pattern)) for pattern in patterns]
    return layers[0] if len(set(layers)) == 1 else "/".join(layers)


@functools.lru_cache(256)
def unit_activations(activation: str, widths: tuple[int, ...]) -> tuple[tuple[str, ...], ...]:
    """Names the activation of every unit of every hidden layer. A pattern repeats until its layer is full."""
    layers = []
    for mix, width in zip(itertools.cycle(activation.split("/")), widths):
        repeated = itertools.cycle(_parse_pattern(mix))
        layers.append(tuple(itertools.islice(repeated, width)))
    return tuple(layers)


def _parse_pattern(layer: str) -> list[str]:
    """Parses one layer's mix into a name per unit: "2*relu+sin" gives ["relu", "relu", "sin"]."""
    units: list[str] = []
    for term in layer.split("+"):
        count, star, name = term.rpartition("*")
        if star and name.strip().isdigit() and count.strip().isidentifier():
            raise ValueError(f'the count comes first: write "{name.strip()}*{count.strip()}".')
        parse_count = integer(1, MAX_WIDTH - len(units))
        try:
            n_units = parse_count(count if star else 1)
        except ValueError:
            raise ValueError(
                f'a mix has whole counts of 1 or more, as in "2*sigmoid+sinpi", and at most {MAX_WIDTH:,} '
                f"units in all, got {format_value(layer)}."
            ) from None
        units += [_parse_activation(name)] * n_units
    return units


def _shortest_repeat(units: list[str]) -> list[str]:
    """Returns the shortest pattern that gives these units when it is repeated."""
    for size in range(1, len(units)):
        n_repeats, remainder = divmod(len(units), size)
        if remainder == 0 and units[:size] * n_repeats == units:
            return units[:size]
    return units


def _format_pattern(units: list[str]) -> str:
    """Undoes `_parse_pattern`."""
    terms = []
    for name, group in itertools.groupby(units):
        count = len(list(group))
        terms.append(name if count == 1 else f"{count}*{name}")
    return "+".join(terms)
