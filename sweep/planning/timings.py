"""Which layouts are timed on an accelerator before a long sweep, and what follows from their times."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from sweep.planning.costs import CostModel, tile_memory
from sweep.planning.shards import Shard
from sweep.settings.identity import digest
from sweep.spec.hardware import Hardware
from sweep.spec.program import Program

_MOST_CANDIDATES = 4
_MOST_SLOWDOWN = 4  # of a candidate's estimate against the best one's
_LEAST_PAYBACK = 5  # training must take this many times as long as the slowest candidate takes to compile


class Timings(NamedTuple):
    """The measured seconds per step that an output folder holds. A layout that failed has infinity."""

    seconds: Mapping[str, float]
    hardware: Hardware
    shard: Shard | None  # shards may time the same program at once, and each must find its own times again

    def key(self, program: Program) -> str:
        """Names a program's training step on this kind of device."""
        fingerprints = [plugin.fingerprint for plugin in program.spec.plugins]
        spec = program.spec._replace(plugins=())
        return digest(self.hardware.kind, str(self.shard), spec, fingerprints, program.config)

    def of(self, program: Program) -> float | None:
        """Returns a program's seconds per step, or None if it has not been timed."""
        return self.seconds.get(self.key(program))

    def fastest(self, programs: Sequence[Program]) -> tuple[Program, float | None]:
        """Picks the fastest program that was timed and worked, with its time, or else the first."""
        measured = {program: self.of(program) or float("inf") for program in programs}
        best = min(programs, key=measured.__getitem__)
        return best, measured[best] if measured[best] < float("inf") else None


def candidates(program: Program, costs: CostModel, n_recorded: int) -> list[Program]:
    """Lists the program that the estimates chose, and then its tile in the layouts that might beat it."""
    if costs.platform == "cpu":
        return [program]
    configs = costs.configs(program.spec, [program.runs])
    others = {program.with_config(config) for config in configs if config.runs == program.runs} - {program}
    most_bytes = max(costs.tile_bytes, tile_memory(program, n_recorded))
    most_seconds = _MOST_SLOWDOWN * costs.step_seconds(program)
    rivals = [
        other
        for other in others
        if tile_memory(other, n_recorded) <= most_bytes and costs.step_seconds(other) <= most_seconds
    ]
    rivals.sort(key=lambda rival: (costs.step_seconds(rival), rival.config))
    return [program, *rivals][:_MOST_CANDIDATES]


def is_worth_timing(programs: Sequence[Program], steps: float, costs: CostModel) -> bool:
    """Whether a better layout for so many steps could win back the compiles that timing takes."""
    training_seconds = steps * costs.step_seconds(programs[0])
    compile_seconds = max(map(costs.compile_seconds, programs))
    return len(programs) > 1 and training_seconds > _LEAST_PAYBACK * compile_seconds
