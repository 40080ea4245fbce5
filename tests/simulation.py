"""Simulates how often intervals on tables cover the truth: python tests/simulation.py [TABLES]

The truth is what the trained networks score on many new rows.
"""

import itertools
import sys
import tempfile
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import sweep
from sweep.predict.loading import load_models
from sweep.store import Folder

_N_INPUTS = 4
_NEW_ROWS = 20_000
_ROWS_PER_GROUP = 5
_MEMORY = 0.8  # a row's correlation with its group, or with the row before it


class Scenario(NamedTuple):
    n_rows: int
    has_classes: bool
    has_signal: bool
    split: str  # "holdout", "folds", "groups" or "ordered"
    seeds: int = 3
    keep: str = "last"

    def table(self, seed: int, n_rows: int) -> pd.DataFrame:
        """Draws rows whose signal is mostly beyond a linear model. Groups and neighbours share their luck."""
        random = np.random.default_rng([seed, n_rows])
        values = random.normal(size=(n_rows, _N_INPUTS + 1))
        group = np.arange(n_rows) // _ROWS_PER_GROUP
        if self.split == "groups":
            values = _MEMORY * values[group] + np.sqrt(1 - _MEMORY**2) * random.normal(size=values.shape)
        if self.split == "ordered":
            for row in range(1, n_rows):
                values[row] = _MEMORY * values[row - 1] + np.sqrt(1 - _MEMORY**2) * values[row]
        x, noise = values[:, :-1], values[:, -1]
        signal = 0.5 * x[:, 0] + x[:, 1] * x[:, 2]
        y = noise + signal if self.has_signal else noise
        table = pd.DataFrame(x).add_prefix("x").assign(y=y > 0 if self.has_classes else y)
        return table.assign(subject=group) if self.split == "groups" else table

    def grid(self, n_tables: int) -> dict[str, Any]:
        splits = {"folds": {"folds": 5}, "groups": {"group": "subject"}, "ordered": {"split": "ordered"}}
        return {
            **splits.get(self.split, {}),
            "target": "y",
            "seeds": self.seeds,
            "keep": self.keep,
            "learning_rate": 0.01,
            "epochs": 50 if self.n_rows <= 1000 else 5,
            "record": 10,
            "axes": {
                "table": {str(seed): {"data": self.table(seed, self.n_rows)} for seed in range(n_tables)},
                "hidden": [0, 24],
            },
        }


def simulate(scenario: Scenario, n_tables: int) -> dict[str, float]:
    """Returns shares of tables: those whose intervals cover the truth, and those with p < 0.05."""
    measure = "accuracy" if scenario.has_classes else "rmse"
    with tempfile.TemporaryDirectory() as out:
        runs = sweep.run(scenario.grid(n_tables), out=out, progress=False)
        runs["truth"] = _scores_on_new_rows(scenario, out, runs)
    truth = runs.groupby(["table", "hidden"])["truth"].mean()
    shares = {}
    for split in ("test", "val"):
        cells = sweep.summarize(runs, metric=f"{split}_{measure}").join(truth, on=["table", "hidden"])
        gaps = sweep.compare(runs, "hidden", "0", by="table", metric=f"{split}_{measure}")
        gaps["truth"] = gaps["table"].map(truth.xs("24", level=1) - truth.xs("0", level=1))
        shares[f"{split} mean"] = cells["truth"].between(cells["ci_low"], cells["ci_high"]).mean()
        shares[f"{split} difference"] = gaps["truth"].between(gaps["ci_low"], gaps["ci_high"]).mean()
        shares[f"{split} found"] = (gaps["p_value"] < 0.05).mean()
    return shares


def _scores_on_new_rows(scenario: Scenario, out: str, runs: pd.DataFrame) -> list[float]:
    """Runs each network in NumPy."""
    if scenario.has_classes and not scenario.has_signal:
        return [0.5] * len(runs)
    new = scenario._replace(split="holdout").table(0, max(_NEW_ROWS, 10 * scenario.n_rows))
    rows, targets = new.drop(columns="y").to_numpy(), new["y"].to_numpy()
    scores = []
    for model in load_models(Folder(out), runs["run_id"].tolist()):
        values = model.input_scaler.apply(rows)
        for layer in model.params[:-1]:
            values = np.maximum(values @ layer["w"] + layer["b"], 0)
        values = values @ model.params[-1]["w"] + model.params[-1]["b"]
        if scenario.has_classes:
            scores.append(np.mean((values[:, 1] > values[:, 0]) == targets))
        else:
            scores.append(np.sqrt(np.mean((model.target_scaler.undo(values)[:, 0] - targets) ** 2)))
    return scores


def report(n_tables: int) -> None:
    """Prints a Markdown table with a row for each scenario."""
    print("| Rows | Split | Target | Signal | Test rows: mean, difference, found | Validation rows |")
    print("|--:|---|---|---|--:|--:|")
    cases = [
        *itertools.product((100, 1000, 10_000), ("holdout", "folds")),
        (1000, "groups"),
        (1000, "ordered"),
    ]
    for (n_rows, split), has_classes, has_signal in itertools.product(cases, (True, False), (False, True)):
        if not has_classes and not has_signal:
            continue
        results = simulate(Scenario(n_rows, has_classes, has_signal, split), n_tables)
        shares = [f"{share:.0%}" for share in results.values()]
        entries = [
            f"{n_rows:,}",
            split,
            "classes" if has_classes else "numbers",
            "yes" if has_signal else "no",
            ", ".join(shares[:3]),
            ", ".join(shares[3:]),
        ]
        print(f"| {' | '.join(entries)} |", flush=True)


if __name__ == "__main__":
    report(int(sys.argv[1]) if sys.argv[1:] else 200)
