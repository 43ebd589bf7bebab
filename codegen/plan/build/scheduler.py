"""Builds the schedule: a buffer for each tensor, and a top-level node for each layer or chain."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from codegen.ir import Tensor
from codegen.ir.geometry import Region
from codegen.kernels.choice import Candidate
from codegen.kernels.protocol import OUTPUT
from codegen.plan.build.cascader import Cascader
from codegen.plan.build.operands import Site
from codegen.plan.build.slicer import layer_nodes
from codegen.plan.schedule import (
    Access,
    Buffer,
    Call,
    Copy,
    Group,
    Node,
    Plan,
    Schedule,
    Shortfall,
    Use,
    Wait,
)
from codegen.plan.search.staging import Staging
from codegen.plan.slices.cascade import Cascade
from codegen.plan.slices.usage import Usage
from codegen.target import MAIN_MEMORY


class Layer(NamedTuple):
    step: Candidate
    staging: Staging


@dataclass(frozen=True)
class Placement:
    """How each layer is run, in order, and the bank of each tensor that stays in one."""

    parts: Sequence[Layer | Cascade]
    homes: Mapping[int, str] = field(default_factory=dict)
    shortfalls: Mapping[Candidate, Shortfall] = field(default_factory=dict)
    # Where everything else is.
    main: str = MAIN_MEMORY
    lasting: str = MAIN_MEMORY
    # As in `Site` and `Schedule`.
    moved: Mapping[str, str] = field(default_factory=dict)
    fast: frozenset[str] = frozenset()


class Scheduler:
    """`outline` has every buffer, so it can be allocated. `finished` adds the cascades' calls."""

    def __init__(self, usage: Usage, placement: Placement) -> None:
        self._usage, self.placement = usage, placement
        graph, owner_of = usage.graph, usage.storage.owner
        self._site = site = Site(self._locate, placement.main, placement.lasting, placement.moved)
        self._ends: dict[int, Buffer] = {}
        for role, tensors in (("input", usage.inputs), ("output", graph.outputs)):
            first = len(graph.inputs) - len(tensors) if role == "input" else 0
            for position, tensor in enumerate(tensors, first):
                name = f"{role}_{position}"
                buffer = _buffer(name, tensor, site.memory(name, usage.keep_io), usage.keep_io)
                self._ends.setdefault(owner_of(tensor).id, buffer)
        variables = []
        for position, variable in enumerate(graph.variables):
            name = f"variable_{position}"
            memory = site.memory(name, True)
            variables.append(Buffer.of_state(name, variable.initial, memory, variable.is_cleared))
            self._ends.update((tensor.id, variables[-1]) for tensor in variable.tensors)
        # Where the layers find each tensor. For an end, that may be a copy in a bank.
        self._homes = {t: buffer for t, buffer in self._ends.items() if t not in placement.homes}
        self._overwrites: dict[Buffer, Buffer] = {}
        self._cascaders: dict[int, Cascader] = {}

        body: list[Node] = []
        time = 0
        for part in placement.parts:
            if isinstance(part, Layer):
                body.append(self._layer(time, part))
                time += 1
                continue
            for step in part.chain.steps:
                self._add_homes(step, part.chain.inner)
            cascader = Cascader(part, usage, self._site)
            self._cascaders[len(body)] = cascader
            body.append(cascader.outline)
            time += len(part.chain.layers)

        inputs, outputs = (
            tuple(self._ends[owner_of(t).id] for t in side)
            for side in (usage.inputs, graph.outputs)
        )
        self.outline = Schedule(
            tuple(body),
            inputs,
            outputs,
            {buffer: t for t, buffer in self._homes.items() if t in placement.homes},
            placement.shortfalls,
            self._overwrites,
            tuple(filter(None, (cascader.trail for cascader in self._cascaders.values()))),
            tuple(variables),
            {self._ends[owner_of(t).id]: t.dtype for t in (*usage.inputs, *graph.outputs)},
            placement.fast,
        )

    def finished(self, plan: Plan) -> Plan:
        """A result that was placed above its source is computed from the last row to the first."""
        body = list(plan.schedule.body)
        for index, cascader in self._cascaders.items():
            trail, backwards = cascader.trail, False
            if trail:
                distance = plan.offsets[trail.result] - plan.offsets[trail.source]
                backwards = trail.forwards < distance < trail.source.size
            body[index] = cascader.group(backwards)
        return replace(plan, schedule=replace(plan.schedule, body=tuple(body)))

    def _locate(self, tensor: Tensor) -> tuple[Buffer, int]:
        storage = self._usage.storage
        return self._homes[storage.owner(tensor).id], storage.offset(tensor)

    def _add_homes(self, step: Candidate, inner: frozenset[int] = frozenset()) -> None:
        for parameter, tensor in step.tensors.items():
            owner = self._usage.storage.owner(tensor)
            if owner.id not in self._homes and owner.id not in inner:
                is_output = parameter == OUTPUT
                name = f"{step.op.label}_out" if is_output else f"{self._ends[owner.id].name}_copy"
                memory = self.placement.homes.get(owner.id, self._site.memory(name))
                self._homes[owner.id] = _buffer(name, owner, memory)

    def _layer(self, time: int, layer: Layer) -> Node:
        usage, step = self._usage, layer.step
        self._add_homes(step)
        before: list[Node] = []
        after: list[Node] = []
        for owner, parameter in {o: name for name, o in usage.operands[time].items()}.items():
            if owner in self._ends and owner in self.placement.homes:
                tensor, end, home = usage.tensors[owner], self._ends[owner], self._homes[owner]
                if owner not in usage.last_write and usage.first_use[owner] == time:
                    before += _whole_copy(step, parameter, tensor, end, home)
                elif usage.last_write.get(owner) == time:
                    after += _whole_copy(step, parameter, tensor, home, end)
        if (reused := usage.overwritable(time, step, layer.staging.is_cut)) is not None:
            source, result = self._homes[reused], self._homes[usage.operands[time][OUTPUT]]
            if source.memory == result.memory:
                self._overwrites[result] = source
        nodes = (
            *before,
            *layer_nodes(step, layer.staging, self._site),
            *after,
        )
        return nodes[0] if len(nodes) == 1 and isinstance(nodes[0], Call) else Group((step,), nodes)


def _buffer(name: str, tensor: Tensor, memory: str, persistent: bool = False) -> Buffer:
    return Buffer(name, tensor.nbytes, tensor.dtype.scalar.size, memory, None, persistent)


def _whole_copy(
    step: Candidate, parameter: str, tensor: Tensor, source: Buffer, target: Buffer
) -> list[Node]:
    region = Region.flat(range(tensor.count))
    read = Access(parameter, Use.READ, source, tensor.dtype, tensor.id, region, region)
    return [Copy(step, (read, replace(read, use=Use.WRITE, buffer=target))), Wait()]
