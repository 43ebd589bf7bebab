"""When each instruction starts, on a core that can start two in a cycle.

`counter/dual_issue.c` has the same rules, and adds those that depend on addresses and on branches.
"""

from collections.abc import Sequence

from codegen.kernels.assembly.thumb.demands import REGISTERS, Demands, ReadStage


class Pipeline:
    def __init__(self) -> None:
        # The first cycle in which no instruction has started.
        self.cycles = 0
        # The last instruction, if it left the second slot of its cycle free.
        self._alone: Demands | None = None
        # The cycle in which plain arithmetic may read each register.
        self._ready = [-len(ReadStage)] * REGISTERS
        self._bypassed: set[int] = set()

    def next_start(self, own: Demands) -> int:
        """The cycle in which it would start, if it came next."""
        ready = self._operands_ready(own)
        return max(ready, self.cycles - self._pairs(own))

    def start(self, own: Demands) -> None:
        cycle = self.next_start(own)
        is_second = cycle < self.cycles
        is_early = own.early_slots > is_second and self._operands_ready(own) < cycle
        self.cycles = cycle + max(own.cycles, 1)
        self._alone = None if is_second or own.cycles else own
        for register in own.advances:
            self._ready[register] = cycle
        for register in own.writes:
            self._ready[register] = cycle + own.latency - is_early
        self._bypassed -= own.writes | own.advances
        if own.gives_bypass:
            self._bypassed |= own.writes

    def run(self, instructions: Sequence[Demands]) -> int:
        """Straight code that ends in a taken branch, which pairs with nothing after it. Returns
        the cycles that it took."""
        before = self.cycles
        for own in instructions:
            self.start(own)
        self._alone = None
        return self.cycles - before

    def _operands_ready(self, own: Demands) -> int:
        ready = -1
        for register, stage in own.reads:
            misses_bypass = (
                stage is ReadStage.PLAIN and not own.takes_bypass and register in self._bypassed
            )
            ready = max(ready, self._ready[register] + ReadStage.PLAIN - stage + misses_bypass)
        return ready

    def _pairs(self, second: Demands) -> bool:
        first = self._alone
        if first is None or second.cycles or second.is_first or first.unpaired & second.group:
            return False
        if not (first.loads and second.loads):
            return True
        # Two loads pair if one's word is odd and the other's even. Only a shared base tells that.
        if not (first.bank and second.bank):
            return False
        return first.bank[0] == second.bank[0] and first.bank != second.bank


def paired_cycles(loop: Sequence[Demands]) -> int:
    """Of one iteration, after a first that only fills the pipeline."""
    pipeline = Pipeline()
    pipeline.run(loop)
    return pipeline.run(loop)
