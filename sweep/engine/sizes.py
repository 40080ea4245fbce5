"""How much a jaxpr computes."""

from typing import Any

from sweep.engine.interpreter import equations_of


def count_numbers_in(traced: Any) -> int:
    """Counts the numbers in the results of all equations, which bounds the memory that they need."""
    results = (result for equation in equations_of(traced) for result in equation.outvars)
    return sum(getattr(result.aval, "size", 0) for result in results)
