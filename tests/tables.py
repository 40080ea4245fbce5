"""A small table with every kind of column, and ways to read one without training."""

import numpy as np
import pandas as pd

from sweep.grid import read_grid


def customers(n=120, seed=0):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "age": rng.integers(18, 80, n).astype(float),
            "income": rng.normal(5000, 1000, n).round(2),
            "plan": rng.choice(["basic", "plus, new", "caf\N{LATIN SMALL LETTER E WITH ACUTE}"], n),
            "member": rng.random(n) < 0.4,
        }
    )
    risk = (frame["age"] - 45) / 15 + 1.5 * (frame["plan"] == "basic") + rng.normal(0, 0.7, n)
    frame.loc[[3, 17, 40, 41, 77], "age"] = np.nan
    return frame.assign(churn=np.where(risk > 1.2, "yes", "no"))


def amounts(n=120, seed=0):
    """The same inputs with two numeric targets."""
    frame, rng = customers(n, seed).drop(columns="churn"), np.random.default_rng(seed + 1)
    spend = frame["income"] / 50 + 20 * (frame["plan"] == "basic") + rng.normal(0, 5, n)
    return frame.assign(spend=spend.round(3), visits=(3 * frame["member"] + rng.normal(0, 1, n)).round(3))


def cell_of(data, **settings):
    [cell] = read_grid({"data": data, **settings}).cells
    return cell
