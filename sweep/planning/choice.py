"""Which cells share a program, and how it is laid out: whatever is estimated to finish first."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from sweep._util.integers import ceil_div
from sweep.data.tasks.source import Data
from sweep.planning.costs import CostModel, source_bytes, tile_memory, tile_seconds
from sweep.planning.groups import RunSet
from sweep.planning.work import work_of
from sweep.spec.products import VECTOR
from sweep.spec.program import CompileKey, LayoutConfig, Program, StepSpec, parse_rounding
from sweep.spec.tile import Timeline

_NEIGHBOURS = 8  # groups that a demand may join; the latest ones are the nearest in size


@dataclass
class Demand:
    """The runs that one program would serve."""

    spec: StepSpec
    run_sets: list[RunSet] = field(default_factory=list)
    runs: Counter[Timeline] = field(default_factory=Counter)
    sources: Counter[tuple[Data, int]] = field(default_factory=Counter)  # of each fold of each data

    def __add__(self, other: Demand) -> Demand:
        spec = self.spec.union(other.spec)
        return Demand(
            spec, self.run_sets + other.run_sets, self.runs + other.runs, self.sources | other.sources
        )


class _Estimate(NamedTuple):
    seconds: float  # on one worker, with the compile
    demand: Demand


def choose_programs(
    run_sets: Sequence[RunSet], costs: CostModel, workers: int
) -> list[tuple[Program, list[RunSet]]]:
    """Groups the run sets, and gives each group its fastest program."""
    groups = [group for demands in _demands_by_key(run_sets) for group in _merge(demands, costs)]
    total_seconds = sum(group.seconds for group in groups)
    programs = []
    for seconds, demand in groups:
        own_workers = max(1, round(workers * seconds / total_seconds))
        _, program = _fastest(demand, costs, own_workers)
        programs.append((program, sorted(demand.run_sets, key=lambda run_set: run_set.first_run)))
    return programs


def choose_as_before(
    rounding: str, program: Program, run_sets: Sequence[RunSet], is_wanted: np.ndarray, costs: CostModel
) -> list[tuple[Program, list[RunSet]]]:
    """Finds programs that train some stored runs in their earlier layout, and so to the same weights.

    It finds none if `program` has that layout already, or if the layout is not on offer here.
    """
    platform, config = parse_rounding(rounding)
    if rounding == program.rounding or platform != costs.platform:
        return []
    wanted = [run_set for run_set in run_sets if is_wanted[run_set.positions].any()]
    found = []
    for demands in _demands_by_key(wanted):
        for _, demand in _merge(demands, costs):
            offered = costs.configs(demand.spec, demand.runs.values())
            configs = {config._replace(runs=other.runs) for other in offered if other.layout == config.layout}
            if not configs:
                return []
            _, fastest = _fastest(demand, costs, workers=1, configs=sorted(configs))
            found.append((fastest, demand.run_sets))
    return found


def capacity_for(timelines: Collection[Timeline]) -> tuple[int, int]:
    """Returns the most rows and the most splits."""
    shapes = [timeline.data for timeline in timelines]
    return max(shape.n_rows for shape in shapes), max(len(shape.splits) for shape in shapes)


def _demands_by_key(run_sets: Sequence[RunSet]) -> list[list[Demand]]:
    """Gathers the run sets that need nearly the same step, in a list for each compile key.

    The rows of `test_data` play no part here, so they cannot even change how runs round.
    """
    by_key: defaultdict[CompileKey, dict[StepSpec, Demand]] = defaultdict(dict)
    for run_set in run_sets:
        spec = StepSpec.of(run_set.cell, run_set.shape)
        # Sizes share a program at once in bands, eight to a doubling: trying each pair takes too long.
        band = spec._replace(n_train=round(8 * math.log2(spec.n_train)))
        demand = by_key[spec.compile_key].setdefault(band, Demand(spec))
        if demand.spec != spec:
            demand.spec = demand.spec.union(spec)

        timeline = run_set.timeline
        if "test_data" in run_set.cell.settings:
            splits = tuple((split, count) for split, count in timeline.data.splits if split != "test")
            timeline = timeline._replace(data=timeline.data._replace(splits=splits))
        demand.run_sets.append(run_set)
        demand.runs[timeline] += len(run_set.seeds)
        data = (run_set.cell.data, run_set.fold)
        n_sources = 1 if spec.compile_key.is_table else len(run_set.seeds)
        demand.sources[data] = max(demand.sources[data], n_sources)
    return [list(demands.values()) for demands in by_key.values()]


def _merge(demands: list[Demand], costs: CostModel) -> list[_Estimate]:
    """Merges demands into groups, largest first or smallest first, whichever comes out faster."""

    def size_order(demand: Demand) -> tuple[object, ...]:
        activations = [layer.activations for layer in demand.spec.model.layers]
        return -work_of(demand.spec).params, activations, -demand.spec.n_train

    largest_first = sorted(demands, key=size_order)
    both_ways = (_merge_in_turn(order, costs) for order in (largest_first, largest_first[::-1]))
    return min(both_ways, key=lambda groups: sum(group.seconds for group in groups))


def _merge_in_turn(demands: list[Demand], costs: CostModel) -> list[_Estimate]:
    """Adds each demand to the group where padding costs least, unless a compile of its own costs less."""

    def estimate(demand: Demand) -> _Estimate:
        seconds, _ = _fastest(demand, costs, workers=1)
        return _Estimate(seconds, demand)

    groups: list[_Estimate] = []
    for demand in demands:
        best = estimate(demand)
        best_place = len(groups)
        least_extra = best.seconds
        for place in range(max(0, len(groups) - _NEIGHBOURS), len(groups)):
            joined = estimate(groups[place].demand + demand)
            extra = joined.seconds - groups[place].seconds
            if extra < least_extra:
                best, best_place, least_extra = joined, place, extra
        groups[best_place : best_place + 1] = [best]
    return groups


def _fastest(
    demand: Demand, costs: CostModel, workers: int, configs: Iterable[LayoutConfig] = ()
) -> tuple[float, Program]:
    """Finds the program that these workers would finish first, and returns its seconds and itself."""
    configs = configs or costs.configs(demand.spec, demand.runs.values())
    if demand.spec.compile_key.is_table:  # which is never copied for each run
        configs = (config for config in configs if not config.rows_per_run)
    programs = [_program(demand, costs, config) for config in configs]
    n_recorded = max(timeline.n_recorded for timeline in demand.runs)
    sizes = [tile_memory(program, n_recorded) - source_bytes(program) for program in programs]
    allowed = max(costs.tile_bytes, min(sizes))
    fitting = (program for program, size in zip(programs, sizes, strict=True) if size <= allowed)
    return min((_seconds(demand, costs, program, workers), program) for program in fitting)


def _program(demand: Demand, costs: CostModel, config: LayoutConfig) -> Program:
    """Sizes a program's arrays for a demand."""
    n_sources = demand.sources.total()
    sources_per_tile = 1 + math.ceil(config.runs * n_sources / max(demand.runs.values()))
    n_rows, n_splits = capacity_for(demand.runs)
    row_bytes = 4 * (demand.spec.model.n_inputs + work_of(demand.spec).units)
    most_eval_rows = max(256, min(costs.eval_rows, costs.eval_bytes // row_bytes))
    n_chunks = ceil_div(n_rows, most_eval_rows)
    eval_rows = ceil_div(n_rows, VECTOR * n_chunks) * VECTOR
    return Program.of(
        demand.spec,
        costs.platform,
        config,
        sources=min(config.runs, n_sources, sources_per_tile),
        n_rows=n_rows,
        n_splits=n_splits,
        eval_runs=costs.eval_runs(config.runs, eval_rows * row_bytes),
        eval_rows=eval_rows,
    )


def _seconds(demand: Demand, costs: CostModel, program: Program, workers: int) -> float:
    """Estimates how long these workers take to compile a program and train a demand with it."""
    n_tiles = 0
    total = 0.0
    overlap = 0.0
    longest = 0.0
    for timeline, n_runs in demand.runs.items():
        count = ceil_div(n_runs, program.runs)
        tile = tile_seconds(costs, program, timeline, n_runs / count)
        n_tiles += count
        total += count * sum(tile)
        longest = max(longest, sum(tile))
        if costs.platform != "cpu":  # an accelerator trains one tile while the host sees to another
            overlap += count * min(tile)
    rounds = ceil_div(n_tiles, workers)
    per_worker = (rounds * total - (rounds - 1) * overlap) / n_tiles
    return costs.compile_seconds(program) + max(per_worker, longest)
