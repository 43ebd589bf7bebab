"""Judges the C that ships against the model that the user gave, layer by layer."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from codegen.emit.build import Build
from codegen.emit.build import build as build_from
from codegen.harness.inputs.hops import Windows
from codegen.harness.run.vendor import called_libraries, stand_in_header, vendor_of
from codegen.harness.run.workspace import AfterReset, Case, Execution, Record, Workspace, workspace
from codegen.harness.verify.compare import difference, difference_within, is_mixed, tolerance
from codegen.harness.verify.decisions import outputs_at_near_ties, run_deciding_alike
from codegen.harness.verify.noise_floor import NoiseFloor
from codegen.harness.verify.stimuli import stimuli
from codegen.harness.verify.taps import Observation, Taps
from codegen.ir import Array, Op, Tensor
from codegen.kernels.choice import Candidate
from codegen.ops import evaluate, is_free_view, operator_of, values_of
from codegen.ops.interpreter import Interpreter, operands
from codegen.ops.sequential.control import REGION, TAKE_RESULT
from codegen.plan.memory.traffic import slow_bytes, transfer_bytes
from codegen.plan.rows import reads_rows
from codegen.plan.schedule import Call, Copy, counted
from codegen.support import progress
from codegen.support.errors import InternalError, Refusal
from codegen.support.statuses import Status
from codegen.target import load_target


@dataclass
class LayerResult:
    step: Candidate
    compared: int = 0
    wrong: int = 0
    largest_difference: float = 0.0
    faults: list[str] = field(default_factory=list)


@dataclass
class Verification:
    cases: tuple[str, ...]
    layers: list[LayerResult]
    # What is wrong with the program as a whole.
    faults: list[str]
    # From the reference's outputs, when it runs the whole model on its own.
    end_to_end_difference: float = 0.0
    # As counted in the last run.
    transfer_bytes: int | None = None
    # False for a board that shows only the outputs.
    sees_layers: bool = True

    @property
    def first_faulty_layer(self) -> LayerResult | None:
        return next((layer for layer in self.layers if layer.faults), None)

    @property
    def passed(self) -> bool:
        return not self.faults and self.first_faulty_layer is None


def verify(build: Build, cases: Mapping[str, Case]) -> Verification:
    from codegen.harness.verify.audit import audit

    if build.options.port:
        return _verify_on_board(build, cases)
    with workspace(build, sanitize=True) as space:
        result, tapped = _tapped(build, cases, space)
        plain = space.execute(space.link_plain(), list(cases.values()))
    # Two versions of a library may have headers of one name.
    libraries = called_libraries(build).values()
    headers = {library.header: stand_in_header(library) for library in libraries if library.header}
    result.faults += audit({**headers, **build.sources}, build.options.name, build.options.target)
    if tapped.crash is None:
        result.faults += _untapped_faults(tuple(cases), tapped, plain)
    # A loop or a branch is one call above, so each body is also run as a model of its own.
    for body in (body for bodies in build.analysis.bodies.values() for body in bodies):
        inner = verify(build_from(body), stimuli(body.graph))
        result.layers += inner.layers
        result.faults += inner.faults
    return result


def _verify_on_board(build: Build, cases: Mapping[str, Case]) -> Verification:
    """Compares the outputs and, if the firmware has the hooks, each layer that they can read."""
    from codegen.harness.board.session import connected

    taps, steps = Taps(build.plan), build.plan.schedule.steps
    inexact = [step for step in build.plan.all_steps if step.kernel.tolerance]
    with connected(build) as board:
        hidden = taps.written_outside(board.places.memories)
        # The reference stands in for a layer that cannot be read, so it must give the same bits.
        tensors = (tensor for op in hidden for tensor in (*op.present_inputs, op.output))
        is_foretold = not hidden or (not inexact and all(t.dtype.is_integer for t in tensors))
        can_see = is_foretold and not any(step.lowering.mappers for step in steps)
        sees_layers = can_see and board.has_hooks
        if inexact and not sees_layers:
            hooks = f"Build the firmware with {build.options.name.upper()}_PROFILE defined"
            raise Refusal(
                f"verify cannot foretell the board's outputs: {inexact[0].op.title} runs in "
                f"{inexact[0].backend}, whose rounding is its own. "
                f"{hooks if can_see else 'Use evaluate'}, or compile with --kernels portable."
            )
        execution = board.execute(list(cases.values()), taps if sees_layers else None)
    judge, unread = _Judge(build, tuple(cases), sees_layers), {op.output.id for op in hidden}
    for (name, case), record in zip(cases.items(), execution.records, strict=True):
        read = taps.observe(record.hook_data).tensors if sees_layers else {}
        seen = {output: value for output, value in read.items() if output not in unread}
        judge.compare(name, case, Observation(seen, frozenset()), record)
    return judge.result


def verify_layers(build: Build, cases: Mapping[str, Case]) -> Verification:
    """The part of `verify` that needs one build: the layers, the outputs and the bytes moved."""
    with workspace(build, sanitize=True) as space:
        return _tapped(build, cases, space)[0]


def modelled_tensors(build: Build, cases: Mapping[str, Case]) -> list[dict[int, Array]]:
    """For each case, what the layers that round in their own way give on our model of their
    library. It runs on this machine, whatever toolchain and library the options name."""
    tools = {"toolchain": load_target("host").toolchain, "emulator": None}
    target = build.options.target.model_copy(update=tools)
    options = replace(
        build.options, target=target, vendor_includes=(), vendor_libraries=(), port=None
    )
    build = replace(build, analysis=replace(build.analysis, options=options))
    with workspace(build) as space:
        result, tapped = _tapped(build, cases, space)
    for fault in (*(fault for layer in result.layers for fault in layer.faults), *result.faults):
        raise InternalError(f"the C fails on the model of its library: {fault}")
    inexact = [step.op.output.id for step in build.plan.schedule.steps if step.kernel.tolerance]
    taps = Taps(build.plan)
    seen = (taps.observe(record.hook_data).tensors for record in tapped.records)
    return [{output: tensors[output] for output in inexact} for tensors in seen]


def _tapped(
    build: Build, cases: Mapping[str, Case], space: Workspace
) -> tuple[Verification, Execution]:
    """Each layer's reference starts from the inputs that the C really had, so a fault shows in
    the layer that has it and in no later one."""
    taps, judge = Taps(build.plan), _Judge(build, tuple(cases))
    program = space.link_watched("tapping", copies_late=True, trace=taps.trace)
    tapped = space.execute(program, list(cases.values()), taps.size)
    for (name, case), record in zip(cases.items(), tapped.records, strict=False):
        judge.compare(name, case, taps.observe(record.hook_data), record)
    judge.note_crash(tapped, taps)
    if tapped.crash is None:
        _judge_traffic(build, tapped.records[-1], judge.result)
    return judge.result, tapped


def _judge_traffic(build: Build, record: Record, result: Verification) -> None:
    """Copies and a vendor's model count as they run. Other kernels are charged for the spans
    that the taps let them use, and so are moves inside one memory."""
    schedule = build.plan.schedule
    modelled = vendor_of(build).modelled
    result.transfer_bytes = record.moved_bytes + sum(
        times * slow_bytes(leaf.accesses, schedule)
        for leaf, times in counted(schedule.body)
        if (isinstance(leaf, Call) and leaf.step.backend != modelled)
        or (isinstance(leaf, Copy) and leaf.immediate)
    )
    planned = transfer_bytes(schedule).total()
    if result.transfer_bytes != planned:
        result.faults.append(f"a run moves {result.transfer_bytes:,} bytes, not {planned:,}")


class _Judge:
    def __init__(self, build: Build, cases: tuple[str, ...], sees_layers: bool = True) -> None:
        self._build, self._source = build, build.analysis.followed
        steps: dict[int, Candidate] = {}
        for step in build.plan.schedule.steps:
            for layer in step.lowering.mappers or [step]:
                steps.setdefault(layer.op.output.id, layer)
        own = {op.output.id for op in self._source.ops}
        regions = {step.op.index: step.lowering.mappers for step in build.plan.schedule.steps}
        ops = (
            inner
            for op in build.graph.ops
            for inner in [m.op for m in regions.get(op.index, ())] or [op]
        )
        added = (op for op in ops if op.output.id not in own and op.kind != TAKE_RESULT)
        self._ops = (*self._source.ops, *added)
        self._views = {op.output.id: op for op in build.graph.ops if is_free_view(op)}
        self._readers = [step.op for step in steps.values() if reads_rows(step)]
        self._whole, self._windows = build.analysis.source, Windows(build.analysis)
        self._reset()
        self._has_state = build.plan.schedule.has_state
        self._layers = {output: LayerResult(step) for output, step in steps.items()}
        self.result = Verification(cases, list(self._layers.values()), [], sees_layers=sees_layers)

    def _reset(self) -> None:
        self._noise_floor = NoiseFloor(self._whole)
        # The first takes each layer's inputs from the C. The others run on their own.
        self._following, self._in_pieces = Interpreter(self._source), Interpreter(self._source)
        self._alone = Interpreter(self._whole)

    def compare(self, name: str, case: Case, seen: Observation, record: Record) -> None:
        progress.now(f"Comparing with the reference on {name}")
        if isinstance(case, AfterReset):
            self._reset()
        values = self._following.start(case)
        drifted = fails = False
        for op in self._readers:
            self._compare_layer(op, name, seen.tensors[op.output.id], case[0])
        for op in self._ops:
            expected = self._following.evaluate(op, values)
            values[op.output.id] = expected
            if op.output.id in self._layers:
                fails |= operator_of(op).fails(op, operands(op, values))
            if (actual := seen.tensors.get(op.output.id)) is None:
                drifted |= self._follow_rewritten(op, name, seen, values)
                continue
            if kept := self._layers[op.output.id].step.op.output.channels:
                values[op.output.id], expected = expected.copy(), expected[..., kept]
                values[op.output.id][..., kept] = actual
            else:
                values[op.output.id] = actual
            drifted |= self._compare_layer(op, name, actual, expected)
        for output in sorted(seen.trespassers):
            self._faults_of(output).append(f'on "{name}", it writes outside its own buffers')
        if ((status := record.measured.status) != Status.OK) != fails:
            explained = vendor_of(self._build).explained(status)
            self.result.faults.append(f'on "{name}", the run returns {explained}')
        if self.result.sees_layers:
            self.result.faults += self._output_faults(name, record.outputs, values, mixed=False)
        self._following.finish(values)
        may_differ = drifted or self._has_state or self._source is not self._whole
        may_differ |= not self.result.sees_layers
        if may_differ and self.result.first_faulty_layer is None:
            self._compare_end_to_end(name, case, record, values)

    def _follow_rewritten(
        self, op: Op, name: str, seen: Observation, values: dict[int, Array]
    ) -> bool:
        """Checks a layer that a pass has replaced with others, of which the last has no code.

        The layers after it then start from the C's own values. Returns whether those differ at all.
        """
        view = self._views.get(op.output.id)
        actual = self._viewed(op.output, seen) if view and view.kind != op.kind else None
        if actual is None:
            return False
        steps = max(layer.step.kernel.tolerance for layer in self.result.layers)
        found = difference(actual, values[op.output.id], steps=steps)
        if found.wrong:
            self.result.faults.append(f'on "{name}", {op.label} differs: {found.example}')
        values[op.output.id] = actual
        return found.largest > 0

    def _viewed(self, tensor: Tensor, seen: Observation) -> Array | None:
        """A tensor's value in the C, if the taps saw it or all that it is a view of."""
        if tensor.is_constant:
            return tensor.value
        if tensor.id in seen.tensors or tensor.id not in self._views:
            return seen.tensors.get(tensor.id)
        view = self._views[tensor.id]
        inputs = [self._viewed(source, seen) for source in view.present_inputs]
        known = [value for value in inputs if value is not None]
        return evaluate(view, known) if len(known) == len(inputs) else None

    def _compare_end_to_end(
        self, name: str, case: Case, record: Record, seen: Mapping[int, Array]
    ) -> None:
        """Float errors that are small in each layer must stay small. A vendor's need not, so its
        layers' references stand in for them, to show that their pieces make up the whole."""
        window = self._windows.after(case)
        values = run_deciding_alike(self._alone, self._whole, window, seen)
        pairs = zip(record.outputs, self._source.outputs, strict=True)
        largest = max(difference(actual, values[tensor.id]).largest for actual, tensor in pairs)
        self.result.end_to_end_difference = max(self.result.end_to_end_difference, largest)
        if not any(layer.step.kernel.tolerance for layer in self.result.layers):
            floors, mixed = self._noise_floor.after(window), is_mixed(self._whole)
            faults = list(self._output_faults(name, record.outputs, values, mixed, floors))
            if not (faults and self._is_near_tie(window, record.outputs, floors)):
                self.result.faults += faults
        elif self._source is not self._whole:
            outputs = values_of(self._source.outputs, self._in_pieces.run(case))
            self.result.faults += self._output_faults(name, outputs, values, is_mixed(self._whole))

    def _is_near_tie(self, window: Case, outputs: Sequence[Array], floors: Sequence[float]) -> bool:
        """Whether a decision that was not seen, and could go either way, explains the outputs."""
        # The reference would start from its first state, so it cannot stand for a later run.
        is_stateful = self._whole.variables or (self._has_state and not self._build.analysis.stream)
        if self.result.sees_layers or is_stateful:
            return False
        ids, mixed = [tensor.id for tensor in self._whole.outputs], is_mixed(self._whole)
        return any(
            not any(
                self._output_faults("", outputs, dict(zip(ids, other, strict=True)), mixed, floors)
            )
            for other in outputs_at_near_ties(self._whole, window)
        )

    def note_crash(self, tapped: Execution, taps: Taps) -> None:
        if tapped.crash is None:
            return
        op = taps.running_after(tapped.partial_bytes)
        faults = self._faults_of(op.output.id) if op and op.kind != REGION else self.result.faults
        name = self.result.cases[min(len(tapped.records), len(self.result.cases) - 1)]
        faults.append(f'on "{name}", the program crashes:\n{tapped.crash}')

    def _faults_of(self, output: int) -> list[str]:
        return self._layers[output].faults if output in self._layers else self.result.faults

    def _compare_layer(self, op: Op, name: str, actual: Array, expected: Array) -> bool:
        layer, drifted = self._layers[op.output.id], False
        mixed, pieces = any(map(is_mixed, op.bodies)), operator_of(op).pieces
        for ours, theirs in zip(pieces(op, actual), pieces(op, expected), strict=True):
            found = difference(ours, theirs, mixed, layer.step.kernel.tolerance)
            layer.compared += theirs.size
            layer.wrong += found.wrong
            layer.largest_difference = max(layer.largest_difference, found.largest)
            drifted |= found.largest > 0
            if found.wrong:
                share = f"{found.wrong:,} of {theirs.size:,}"
                layer.faults.append(f'on "{name}", {share} values differ: {found.example}')
        return drifted

    def _output_faults(
        self,
        name: str,
        outputs: Sequence[Array],
        values: Mapping[int, Array],
        mixed: bool,
        floors: Sequence[float] = (),
    ) -> Iterator[str]:
        for position, tensor in enumerate(self._source.outputs):
            expected = values[tensor.id]
            allowed = max(tolerance(expected, mixed), floors[position] if floors else 0)
            found = difference_within(outputs[position], expected, allowed)
            if found.wrong:
                yield f'on "{name}", output {position} differs: {found.example}'


def _untapped_faults(names: tuple[str, ...], tapped: Execution, plain: Execution) -> Iterator[str]:
    if plain.crash is not None:
        yield f"the build without taps crashes:\n{plain.crash}"
    for name, watched, shipped in zip(names, tapped.records, plain.records, strict=False):
        pairs = zip(shipped.outputs, watched.outputs, strict=True)
        if any(difference(*pair).wrong for pair in pairs):
            yield f'on "{name}", the builds with and without taps give different outputs'
