"""Which cells share a program, and how it is laid out: whatever is estimated to finish first."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from sweep.data.tasks.source import Data
from sweep.planning.costs import CostModel, source_bytes, tile_memory, tile_seconds
from sweep.planning.groups import Lot
from sweep.planning.work import work_of
from sweep.spec.program import CompileKey, LayoutConfig, Program, StepSpec
from sweep.spec.tile import Timeline

_NEIGHBOURS = 8  # groups that a recipe may join; the latest ones are the nearest in size


@dataclass
class Demand:
    """The runs that one program would serve."""

    spec: StepSpec
    lots: list[Lot] = field(default_factory=list)
    runs: Counter[Timeline] = field(default_factory=Counter)
    sources: Counter[tuple[Data, int]] = field(default_factory=Counter)  # of each fold of each data

    def __add__(self, other: Demand) -> Demand:
        spec = self.spec.union(other.spec)
        return Demand(spec, self.lots + other.lots, self.runs + other.runs, self.sources | other.sources)


def choose_programs(lots: Sequence[Lot], model: CostModel, workers: int) -> list[tuple[Program, list[Lot]]]:
    """The rows of `test_data` play no part here, so they cannot even change how runs round."""
    families: defaultdict[CompileKey, dict[StepSpec, Demand]] = defaultdict(dict)
    for lot in lots:
        spec, timeline, n_seeds = StepSpec.of(lot.cell, lot.shape), lot.timeline, len(lot.seeds)
        # Sizes share a program at once in bands, eight to a doubling: trying each pair takes too long.
        band = spec._replace(n_train=round(8 * math.log2(spec.n_train)))
        demand = families[spec.compile_key].setdefault(band, Demand(spec))
        demand.spec = spec if demand.spec == spec else demand.spec.union(spec)
        if "test_data" in lot.cell.settings:
            splits = tuple(each for each in timeline.data.splits if each[0] != "test")
            timeline = timeline._replace(data=timeline.data._replace(splits=splits))
        demand.lots.append(lot)
        demand.runs[timeline] += n_seeds
        data = lot.cell.data, lot.fold
        demand.sources[data] = max(demand.sources[data], 1 if spec.compile_key.is_table else n_seeds)
    groups = [group for demands in families.values() for group in _merge(list(demands.values()), model)]
    total = sum(seconds for seconds, _ in groups)
    return [
        (
            _fastest(demand, model, max(1, round(workers * seconds / total)))[1],
            sorted(demand.lots, key=lambda lot: lot.first_run),
        )
        for seconds, demand in groups
    ]


def room_for(timelines: Collection[Timeline]) -> tuple[int, int]:
    """The most rows and the most splits."""
    return max(each.data.n_rows for each in timelines), max(len(each.data.splits) for each in timelines)


def _merge(demands: list[Demand], model: CostModel) -> list[tuple[float, Demand]]:
    """Largest first or smallest first, whichever comes out faster."""
    demands = sorted(
        demands,
        key=lambda each: (-work_of(each.spec).params, each.spec.activations, -each.spec.n_train),
    )
    both = (_merge_in_turn(order, model) for order in (demands, demands[::-1]))
    return min(both, key=lambda groups: sum(seconds for seconds, _ in groups))


def _merge_in_turn(demands: list[Demand], model: CostModel) -> list[tuple[float, Demand]]:
    """Each recipe joins the group where padding costs least, or else gets a compile."""
    groups: list[tuple[float, Demand]] = []
    for demand in demands:
        extra, place, best = (alone := _fastest(demand, model, 1)[0]), len(groups), (alone, demand)
        for index in range(max(0, len(groups) - _NEIGHBOURS), len(groups)):
            before, joined = groups[index][0], groups[index][1] + demand
            if (after := _fastest(joined, model, 1)[0]) - before < extra:
                extra, place, best = after - before, index, (after, joined)
        groups[place : place + 1] = [best]
    return groups


def _fastest(demand: Demand, model: CostModel, workers: int) -> tuple[float, Program]:
    """The program that these workers would finish first, and in how many seconds."""
    configs = model.configs(demand.spec, demand.runs.values())
    is_table = demand.spec.compile_key.is_table  # which is never copied for each run
    programs = [_program(demand, model, each) for each in configs if not (each.rows_per_run and is_table)]
    records = max(timeline.n_recorded for timeline in demand.runs)
    sizes = [tile_memory(program, records) - source_bytes(program) for program in programs]
    allowed = max(model.tile_bytes, min(sizes))
    fitting = (program for program, size in zip(programs, sizes, strict=True) if size <= allowed)
    return min((_seconds(demand, model, program, workers), program) for program in fitting)


def _program(demand: Demand, model: CostModel, config: LayoutConfig) -> Program:
    spec, runs, n_sources = demand.spec, config.runs, demand.sources.total()
    sources = min(runs, n_sources, 1 + math.ceil(runs * n_sources / max(demand.runs.values())))
    n_rows, n_splits = room_for(demand.runs)
    row_bytes = 4 * (spec.widths[0] + work_of(spec).units)
    chunks = -(-n_rows // max(256, min(model.eval_rows, model.eval_bytes // row_bytes)))
    eval_rows = -(-n_rows // (16 * chunks)) * 16
    eval_runs = model.eval_runs(runs, eval_rows * row_bytes)
    return Program.of(
        spec,
        model.platform,
        config,
        sources=sources,
        n_rows=n_rows,
        n_splits=n_splits,
        eval_runs=eval_runs,
        eval_rows=eval_rows,
    )


def _seconds(demand: Demand, model: CostModel, program: Program, workers: int) -> float:
    tiles = {timeline: -(-runs // program.runs) for timeline, runs in demand.runs.items()}
    each = {
        line: tile_seconds(model, program, line, demand.runs[line] / count) for line, count in tiles.items()
    }
    count, total = sum(tiles.values()), sum(tiles[line] * sum(each[line]) for line in tiles)
    rounds = -(-count // workers)
    # But for one round, an accelerator trains one tile while the host sees to another.
    hidden = 0 if model.platform == "cpu" else sum(tiles[line] * min(each[line]) for line in tiles)
    shared = (rounds * total - (rounds - 1) * hidden) / count
    return model.compile_seconds(program) + max(shared, *map(sum, each.values()))
