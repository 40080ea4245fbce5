"""A peer: PyTorch with `baddbmm` over runs, and a fused optimizer where there is one.

A fused optimizer has one rate, so all runs take the first. That is its best case.
"""

import functools
import itertools
from collections.abc import Callable

import numpy as np
import torch
from torch.nn import functional

from benchmarks.peers import Problem, Training

_STEPS_BETWEEN_WAITS = 20


class _Lion(torch.optim.Optimizer):
    """Lion with Optax's default betas, since PyTorch has none."""

    def __init__(self, weights: list[torch.Tensor], lr: float) -> None:
        super().__init__(weights, {})
        self._weights = weights
        self._rate = lr
        self._moments = [torch.zeros_like(weight) for weight in weights]

    @torch.no_grad()
    def step(self) -> None:
        gradients = [weight.grad for weight in self._weights]
        signs = torch._foreach_lerp(self._moments, gradients, 0.1)
        torch._foreach_sign_(signs)
        torch._foreach_add_(self._weights, signs, alpha=-self._rate)
        torch._foreach_lerp_(self._moments, gradients, 0.01)


_ACTIVATIONS: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {
    "sinpi": lambda z: torch.sin(torch.pi * z),
    "gaussian": lambda z: torch.exp(-z * z),
    "sin": torch.sin,
    "identity": lambda z: z,
}
_LOSSES: dict[str, Callable[[torch.Tensor, torch.Tensor], torch.Tensor]] = {
    "cross_entropy": lambda outputs, targets: -(outputs.log_softmax(-1) * targets).sum(-1, keepdim=True),
    "mse": lambda outputs, targets: (outputs - targets).square(),
    "mae": lambda outputs, targets: (outputs - targets).abs(),
    "huber": functools.partial(functional.huber_loss, reduction="none"),
}
# Each has the options that make it agree with Optax.
_OPTIMIZERS: dict[str, Callable[..., torch.optim.Optimizer]] = {
    "sgd": functools.partial(torch.optim.SGD, fused=True),
    "adam": functools.partial(torch.optim.Adam, fused=True),
    "adamw": functools.partial(torch.optim.AdamW, weight_decay=1e-4, fused=True),
    "adagrad": functools.partial(torch.optim.Adagrad, initial_accumulator_value=0.1, fused=True),
    "rmsprop": functools.partial(torch.optim.RMSprop, alpha=0.9, foreach=True),
    "adadelta": functools.partial(torch.optim.Adadelta, foreach=True),
    "nadam": functools.partial(torch.optim.NAdam, momentum_decay=1e4, foreach=True),
    "lion": _Lion,
}


def _activate(name: str, z: torch.Tensor) -> torch.Tensor:
    """Applies an activation. A mixed one, such as "sin+relu", has one unit for each name."""
    names = name.split("+")
    if len(names) > 1:
        units = zip(names, z.unbind(-1), strict=True)
        return torch.stack([_activate(unit_name, unit) for unit_name, unit in units], -1)
    return (_ACTIVATIONS.get(name) or getattr(functional, name))(z)


def variants(problem: Problem, device: str) -> list[str]:
    return ["eager"]


def prepare(problem: Problem, variant: str, device: str) -> Training:
    settings = problem.settings
    n_runs = problem.seeds * len(problem.rates)
    torch.set_float32_matmul_precision("highest")
    torch.set_flush_denormal(True)  # as XLA does
    tensor = functools.partial(torch.tensor, device="cuda" if device == "gpu" else "cpu")

    def per_run(values: torch.Tensor) -> torch.Tensor:
        """Repeats what is shared, or is given for each seed, so that each run has it."""
        if len(values) == 1:
            return values.expand(n_runs, *values.shape[1:])
        return values.repeat_interleave(n_runs // len(values), 0) if len(values) < n_runs else values

    def parameter(values: np.ndarray) -> torch.Tensor:
        return per_run(tensor(values)).clone().requires_grad_()

    layers = [(parameter(layer["w"]), parameter(layer["b"][:, None])) for layer in problem.params]
    weights = list(itertools.chain(*layers))
    inputs = tensor(problem.inputs)
    targets = tensor(problem.targets)
    options = {"momentum": settings["momentum"]} if "momentum" in settings else {}
    optimizer = _OPTIMIZERS[settings["optimizer"]](weights, lr=float(problem.rates[0]), **options)

    def losses(
        layers: list[tuple[torch.Tensor, torch.Tensor]], x: torch.Tensor, y: torch.Tensor
    ) -> torch.Tensor:
        for w, b in layers[:-1]:
            x = _activate(settings["activation"], torch.baddbmm(b, x, w))
        w, b = layers[-1]
        return _LOSSES[settings["loss"]](torch.baddbmm(b, x, w), y).mean((1, 2))

    def gather_batch(values: torch.Tensor, rows: torch.Tensor) -> torch.Tensor:
        if problem.steps_per_epoch == 1:
            return per_run(values)
        # Seeds share either the order of their rows, or else the table.
        return per_run(values[:, rows[0]] if len(rows) == 1 else values[0][rows])

    batches = itertools.cycle(tensor(problem.orders.astype(np.int64)).split(problem.batch_size, 1))

    def take_steps(count: int = 1 if device == "cpu" else _STEPS_BETWEEN_WAITS) -> int:
        for rows in itertools.islice(batches, count):
            optimizer.zero_grad()
            losses(layers, gather_batch(inputs, rows), gather_batch(targets, rows)).sum().backward()
            optimizer.step()
        if device != "cpu":
            weights[-1][0, 0, 0].item()  # waits for the device
        return count * n_runs

    take_steps(problem.steps_per_epoch)
    with torch.no_grad():
        n_rates = len(problem.rates)
        one_run_per_seed = [(w[::n_rates], b[::n_rates]) for w, b in layers]
        by_seed = (problem.seeds, -1, -1)
        first_losses = losses(one_run_per_seed, inputs.expand(*by_seed), targets.expand(*by_seed))
    return Training(first_losses.cpu().numpy()[:, None], take_steps, f"{n_runs:,} runs")
