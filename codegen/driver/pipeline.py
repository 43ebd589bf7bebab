"""The compiler's stages, in order."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from functools import cache
from pathlib import Path

from codegen.driver.stream_choice import best_stream
from codegen.emit.layer_size import LayerSizes
from codegen.frontend.onnx import in_onnx_terms, is_onnx, read_onnx
from codegen.frontend.tflite import read_model
from codegen.ir import Graph, Op
from codegen.kernels.choice import Choice
from codegen.kernels.protocol import Kernel
from codegen.kernels.registry import backends_for
from codegen.kernels.select import Selector
from codegen.ops.base import Operator
from codegen.ops.sequential.control import BodyFrame
from codegen.passes.context import Context
from codegen.passes.prepare.choose_ends import choose_ends, state_of_chosen_ends
from codegen.passes.prepare.expand_layers import Numbering
from codegen.passes.prepare.infer_shapes import Inference, infer_shapes
from codegen.passes.prepare.name_layers import Labeller
from codegen.passes.prepare.set_input_shapes import set_input_shapes
from codegen.passes.prepare.ways_out import advised
from codegen.passes.rows.demand import Demand
from codegen.passes.rows.rewrite import rewritten
from codegen.passes.rows.streaming import Streaming
from codegen.passes.sequence import BY_ROWS, FIRST, LAST, ON_SOURCE, Rewritten, run_passes
from codegen.plan.analysis import Analysis
from codegen.support import progress
from codegen.support.errors import Obstacle, UnsupportedModel
from codegen.target.options import Options


def analyse_file(
    path: Path,
    signature: str | None,
    options: Options,
    plugins: Sequence[Kernel],
    operators: Mapping[str, Operator],
) -> Analysis:
    if not is_onnx(path):
        return analyse(read_model(path, signature, operators), options, plugins)
    try:
        analysis = _analyse_graph(read_onnx(path, signature, options, operators), options, plugins)
    except UnsupportedModel as error:
        raise UnsupportedModel(in_onnx_terms(error.obstacles)) from error
    if not analysis.obstacles:
        return analysis
    return replace(analysis, obstacles=in_onnx_terms(analysis.obstacles))


def analyse(model: Graph, options: Options, plugins: Sequence[Kernel] = ()) -> Analysis:
    """Of a .tflite model as it is read. The ONNX front end sets a model's ends by itself."""
    model = choose_ends(set_input_shapes(model, options.input_shapes), options)
    analysis = _analyse_graph(model, options, plugins)
    if not analysis.obstacles:
        return analysis
    checked = analysis.after_pass["infer_shapes"]
    return replace(analysis, obstacles=advised(analysis.obstacles, model, checked))


def _analyse_graph(model: Graph, options: Options, plugins: Sequence[Kernel]) -> Analysis:
    progress.now("Checking the layers")
    options = replace(options, state=state_of_chosen_ends(model, options))
    flash, sizes = options.target.flash, LayerSizes(options)
    selector = Selector(backends_for(options), plugins, options.goal, flash, sizes)
    inference = infer_shapes(model, options.rounding)
    labeller = Labeller(op.label for op in inference.graph.all_ops)
    early = {"infer_shapes": inference.graph}
    if not inference.obstacles:
        source = inference.graph
        if not options.specialises:
            labeller = Labeller(by_kind=True)
            source = labeller.relabelled(source)
        context = Context(source, options, Numbering(source), labeller, selector.mappers)
        source, after = run_passes(ON_SOURCE, context)
        inference, early = Inference(source), early | after
    return _analysed(inference, options, selector, labeller, early)


def _analysed(
    inference: Inference,
    options: Options,
    selector: Selector,
    labeller: Labeller,
    early: Mapping[str, Graph],
) -> Analysis:
    """`early` has the graph after each pass that has already run."""
    source = inference.graph
    plugged = frozenset(kind for kernel in selector.plugins for kind in kernel.operators)

    @cache
    def cycles(op: Op) -> int:
        return selector.cycles(replace(op, specialises=options.specialises))

    context = Context(
        source, options, Numbering(source), labeller, selector.mappers, plugged, cycles
    )
    if inference.obstacles:
        graph, after = run_passes(FIRST[:1], context)
        return _with_kernels(
            inference, source, Rewritten(graph, {**early, **after}), context, selector
        )
    simplified, after = run_passes((*FIRST, *selector.backends[0].passes), context)
    after = {**early, **after}

    def finished(graph: Graph, context: Context, after: Mapping[str, Graph]) -> Analysis:
        by_rows = run_passes(BY_ROWS, replace(context, source=graph))
        passes = (*selector.backends[0].last_passes, *LAST)
        last = run_passes(passes, replace(context, source=by_rows.graph))
        followed = source if by_rows.graph is simplified else by_rows.graph
        result = Rewritten(last.graph, {**after, **by_rows.after, **last.after})
        return _with_kernels(inference, followed, result, context, selector)

    if options.stream is None:
        return finished(simplified, context, after)
    streaming = Streaming(simplified, context, options.stream)

    def streamed(demand: Demand) -> Analysis:
        # A choice that is given up must not use up labels.
        own = replace(context, labeller=deepcopy(labeller))
        graph = rewritten(demand, own)
        analysis = finished(graph, own, {**after, "stream": graph})
        return replace(analysis, stream=streaming.summary(demand))

    return best_stream(streaming, streamed, options)


def _with_kernels(
    inference: Inference, followed: Graph, result: Rewritten, context: Context, selector: Selector
) -> Analysis:
    source, obstacles = inference.graph, inference.obstacles
    options, labeller, (graph, after) = context.options, context.labeller, result
    bodies: dict[int, tuple[Analysis, ...]] = {}
    ops = []
    for op in graph.ops:
        if op.bodies and not obstacles:
            inner = options.for_body(keep_io=op.kind == "WHILE")
            bodies[op.index] = parts = tuple(
                _analysed(Inference(body), inner, selector.exact(), labeller, {})
                for body in op.bodies
            )
            obstacles += tuple(obstacle for part in parts for obstacle in part.obstacles)
            size = 0 if obstacles else max(part.plan.total_size for part in parts)
            op = replace(op, attributes=BodyFrame(frame_bytes=size))
        ops.append(op)
    unplanned = {op.index for op in ops if op.bodies and op.index not in bodies}
    sound = (op for op in ops if op.index not in inference.faulty and op.index not in unplanned)
    found = list(selector.kernels(sound))
    choices = tuple(choice for choice in found if isinstance(choice, Choice))
    obstacles += tuple(obstacle for obstacle in found if isinstance(obstacle, Obstacle))
    graph = replace(graph, ops=tuple(ops))
    return Analysis(
        options, selector.backends, source, graph, choices, obstacles, bodies, after, followed
    )
