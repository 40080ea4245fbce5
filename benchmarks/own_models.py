"""Models as a user would write them: plain JAX for one row, with no thought for layouts."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

type Model = tuple[Any, Callable[[Any, Array], Array]]  # the weights, and `apply`


def _weights(key: Array, *shape: int) -> Array:
    return jax.random.normal(key, shape) / shape[0] ** 0.5


def _layers(key: Array, *widths: int) -> list[dict[str, Array]]:
    keys = jax.random.split(key, len(widths) - 1)
    return [
        {"w": _weights(key, fan_in, fan_out), "b": jnp.zeros(fan_out)}
        for key, (fan_in, fan_out) in zip(keys, pairwise(widths), strict=True)
    ]


def _dense(layer: dict[str, Array], x: Array) -> Array:
    return x @ layer["w"] + layer["b"]


def _layer_norm(x: Array) -> Array:
    return (x - x.mean(-1, keepdims=True)) * lax.rsqrt(x.var(-1, keepdims=True) + 1e-5)


def _perceptron(key: Array, widths: list[int], activation: Callable[[Array], Array]) -> Model:
    def apply(params: Any, x: Array) -> Array:
        for layer in params[:-1]:
            x = activation(_dense(layer, x))
        return _dense(params[-1], x)

    return _layers(key, *widths), apply


def three_units(key: Array, n_inputs: int, n_outputs: int) -> Model:
    """An MLP with a sigmoid, a sine and a Gaussian unit."""

    def activation(z: Array) -> Array:
        return jnp.stack([jax.nn.sigmoid(z[0]), jnp.sin(jnp.pi * z[1]), jnp.exp(-(z[2] ** 2))])

    return _perceptron(key, [n_inputs, 3, n_outputs], activation)


def tanh_mlp(key: Array, n_inputs: int, n_outputs: int, width: int = 8) -> Model:
    return _perceptron(key, [n_inputs, width, width, n_outputs], jnp.tanh)


def relu_mlp(key: Array, n_inputs: int, n_outputs: int, width: int = 8) -> Model:
    return _perceptron(key, [n_inputs, width, width, n_outputs], jax.nn.relu)


def siren(key: Array, n_inputs: int, n_outputs: int, width: int = 8) -> Model:
    return _perceptron(key, [n_inputs, width, width, n_outputs], jnp.sin)


def residual(key: Array, n_inputs: int, n_outputs: int, width: int = 8) -> Model:
    """Two residual blocks with LayerNorm."""

    def apply(params: Any, x: Array) -> Array:
        first, *blocks, last = params
        x = _dense(first, x)
        for block in blocks:
            x = x + jax.nn.relu(_dense(block, _layer_norm(x)))
        return _dense(last, x)

    return _layers(key, n_inputs, width, width, width, n_outputs), apply


def gated(key: Array, n_inputs: int, n_outputs: int, width: int = 8) -> Model:
    """Two SwiGLU layers."""

    def apply(params: Any, x: Array) -> Array:
        for gate, value in zip(params["gates"], params["values"], strict=False):
            x = jax.nn.silu(_dense(gate, x)) * _dense(value, x)
        return _dense(params["values"][-1], x)

    gate_key, value_key = jax.random.split(key)
    return {
        "gates": _layers(gate_key, n_inputs, width, width),
        "values": _layers(value_key, n_inputs, width, width, n_outputs),
    }, apply


def tied(key: Array, n_inputs: int, n_outputs: int, width: int = 5) -> Model:
    """An autoencoder whose decoder is its encoder transposed."""

    def apply(params: Any, x: Array) -> Array:
        return jax.nn.relu(params["w"] @ (x @ params["w"]) + params["b"])

    return {"w": _weights(key, n_inputs, width), "b": jnp.zeros(n_outputs)}, apply


def kan(key: Array, n_inputs: int, n_outputs: int, width: int = 5, centres: int = 6) -> Model:
    """A Kolmogorov-Arnold network with radial basis functions."""

    def apply(params: Any, x: Array) -> Array:
        for w, b in params:
            basis = jnp.exp(-((x[:, None] - jnp.linspace(-2, 2, centres)) ** 2))
            x = jnp.einsum("ik,iko->o", basis, w) + b
        return x

    shapes = pairwise([n_inputs, width, n_outputs])
    return [
        (_weights(key, fan_in, centres, fan_out) / 2, jnp.zeros(fan_out))
        for key, (fan_in, fan_out) in zip(jax.random.split(key), shapes, strict=True)
    ], apply


def rnn(key: Array, n_inputs: int, n_outputs: int, width: int = 6) -> Model:
    """An Elman network that scans the row, one input at a time."""

    def apply(params: Any, x: Array) -> Array:
        read, recur, write = params

        def advance(state: Array, value: Array) -> tuple[Array, None]:
            return jnp.tanh(_dense(read, value) + state @ recur["w"]), None

        state, _ = lax.scan(advance, jnp.zeros(width), x[:, None])
        return _dense(write, state)

    read, recur, write = _layers(key, 1, width, width, n_outputs)
    return (read, {"w": recur["w"]}, write), apply


def convolution(key: Array, n_inputs: int, n_outputs: int, width: int = 4) -> Model:
    """A 3 x 3 convolution of a square image, max pooling, and a dense layer."""
    side = round(n_inputs**0.5)

    def apply(params: Any, x: Array) -> Array:
        image = x.reshape(1, side, side, 1)
        image = lax.conv_general_dilated(
            image, params["kernel"], (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC")
        )
        image = jax.nn.relu(image + params["bias"])
        image = lax.reduce_window(image, -jnp.inf, lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID")
        return _dense(params["head"], image.ravel())

    kernel_key, head_key = jax.random.split(key)
    [head] = _layers(head_key, (side // 2) ** 2 * width, n_outputs)
    return {"kernel": _weights(kernel_key, 3, 3, 1, width) / 2, "bias": jnp.zeros(width), "head": head}, apply


def convolution_1d(key: Array, n_inputs: int, n_outputs: int, width: int = 4) -> Model:
    """Two convolutions along the row, and a dense layer on their mean."""

    def apply(params: Any, x: Array) -> Array:
        signal = x[None, None]
        for kernel in params["kernels"]:
            signal = jnp.tanh(lax.conv_general_dilated(signal, kernel, (1,), "VALID"))
        return _dense(params["head"], signal[0].mean(-1))

    first, second, head = jax.random.split(key, 3)
    kernels = [_weights(first, width, 1, 3), _weights(second, width, width, 3)]
    return {"kernels": kernels, "head": _layers(head, width, n_outputs)[0]}, apply


def gru(key: Array, n_inputs: int, n_outputs: int, width: int = 6) -> Model:
    """A gated recurrent network that scans pairs of inputs, with its weights on the left of each product."""

    def apply(params: Any, x: Array) -> Array:
        gates, candidate, head = params

        def advance(state: Array, pair: Array) -> tuple[Array, Array]:
            update, reset = jnp.split(jax.nn.sigmoid(gates @ jnp.concatenate([state, pair])), 2)
            new = jnp.tanh(candidate @ jnp.concatenate([reset * state, pair]))
            return state + update * (new - state), state

        last, earlier = lax.scan(advance, jnp.zeros(width), x.reshape(-1, 2))
        return head @ (last + earlier.mean(0))

    shapes = [(2 * width, width + 2), (width, width + 2), (n_outputs, width)]
    return [_weights(key, *shape) for key, shape in zip(jax.random.split(key, 3), shapes, strict=True)], apply


def experts(key: Array, n_inputs: int, n_outputs: int, width: int = 6, count: int = 4) -> Model:
    """A mixture of experts, of which each row gets the best two."""

    def apply(params: Any, x: Array) -> Array:
        router, first, second = params
        scores, chosen = lax.top_k(x @ router, 2)
        hidden = jax.nn.gelu(jnp.einsum("i,ieh->eh", x, first))
        return jax.nn.softmax(scores) @ jnp.einsum("eh,heo->eo", hidden, second)[chosen]

    shapes = [(n_inputs, count), (n_inputs, count, width), (width, count, n_outputs)]
    return [_weights(key, *shape) for key, shape in zip(jax.random.split(key, 3), shapes, strict=True)], apply


def mixer(key: Array, n_inputs: int, n_outputs: int, width: int = 6, tokens: int = 4) -> Model:
    """One block of an MLP-Mixer."""

    def apply(params: Any, x: Array) -> Array:
        embed, across, within, head = params
        x = _dense(embed, x.reshape(tokens, -1))
        x += jax.nn.gelu(_dense(across, _layer_norm(x).T)).T
        x += jax.nn.gelu(_dense(within, _layer_norm(x)))
        return _dense(head, x.max(0))

    first_key, second_key = jax.random.split(key)
    embed, within, head = _layers(first_key, n_inputs // tokens, width, width, n_outputs)
    return (embed, *_layers(second_key, tokens, tokens), within, head), apply


def attention(key: Array, n_inputs: int, n_outputs: int, width: int = 8, tokens: int = 4) -> Model:
    """One head of self-attention over equal parts of the row."""

    def apply(params: Any, x: Array) -> Array:
        embed, *projections, head = params
        x = _dense(embed, x.reshape(tokens, -1))
        queries, keys, values = (_dense(layer, x) for layer in projections)
        x = x + jax.nn.softmax(queries @ keys.T / width**0.5) @ values
        return _dense(head, x.mean(0))

    return _layers(key, n_inputs // tokens, width, width, width, width, n_outputs), apply
