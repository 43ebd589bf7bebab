"""The compiler's stages, in order."""

from collections.abc import Sequence
from dataclasses import replace

from codegen.ir import Graph
from codegen.kernels.protocol import Kernel
from codegen.kernels.registry import MLI, Registry, builtin_registry
from codegen.kernels.select import select_kernels, select_mappers
from codegen.kernels.vendor.regions import group_regions
from codegen.ops.control import Frame
from codegen.passes.drop_channels import drop_channels
from codegen.passes.expand_layers import Numbering
from codegen.passes.fold_constants import fold_constants
from codegen.passes.fold_dilation import fold_dilation
from codegen.passes.fold_padding import fold_padding
from codegen.passes.fuse_tables import fuse_tables
from codegen.passes.infer_shapes import Inference, infer_shapes
from codegen.passes.make_views import make_views
from codegen.passes.name_layers import Labeller
from codegen.passes.order_layers import order_layers
from codegen.passes.place_assignments import place_assignments
from codegen.passes.remove_dead_layers import remove_dead_layers
from codegen.passes.separate_outputs import separate_outputs
from codegen.passes.set_input_shapes import set_input_shapes
from codegen.passes.shift_histories import shift_histories
from codegen.passes.split_transpose_convolutions import split_transpose_convolutions
from codegen.plan.analysis import Analysis
from codegen.support import progress
from codegen.target.options import Goal, Options


def analyse(model: Graph, options: Options, plugins: Sequence[Kernel] = ()) -> Analysis:
    progress.now("Checking the layers")
    registry = builtin_registry(options.target, options.goal is not Goal.FLASH, plugins)
    model = set_input_shapes(model, options.input_shapes)
    inference = infer_shapes(model, options.rounding)
    labeller = Labeller(op.label for op in inference.graph.all_ops)
    return _analysed(inference, options, registry, labeller)


def _simplified(source: Graph, options: Options, registry: Registry, labeller: Labeller) -> Graph:
    numbering = Numbering(source)
    graph = remove_dead_layers(fold_constants(source))
    graph = fold_padding(remove_dead_layers(fold_dilation(graph, numbering, labeller)))
    graph = remove_dead_layers(shift_histories(graph, numbering))
    if mapped := select_mappers(graph.ops, options, registry):
        graph = group_regions(graph, mapped, numbering, labeller)
    # MLI has kernels of its own for these layers, and its scales are chosen for them as they are.
    elif MLI not in options.target.backends:
        graph = split_transpose_convolutions(graph, numbering, labeller)
        graph = remove_dead_layers(fuse_tables(graph, numbering))
        graph = graph if options.keep_channels else drop_channels(graph, source)
    graph = separate_outputs(graph, options.keep_io, numbering, labeller)
    return place_assignments(make_views(order_layers(graph)), numbering, labeller)


def _analysed(
    inference: Inference, options: Options, registry: Registry, labeller: Labeller
) -> Analysis:
    source, obstacles = inference.graph, inference.obstacles
    graph = (
        fold_constants(source) if obstacles else _simplified(source, options, registry, labeller)
    )
    bodies: dict[int, tuple[Analysis, ...]] = {}
    ops = []
    for op in graph.ops:
        if op.bodies and not obstacles:
            inner = options.for_body(keep_io=op.kind == "WHILE")
            bodies[op.index] = parts = tuple(
                _analysed(Inference(body), inner, registry.exact(), labeller) for body in op.bodies
            )
            obstacles += tuple(obstacle for part in parts for obstacle in part.obstacles)
            size = 0 if obstacles else max(part.plan.total_size for part in parts)
            op = replace(op, attributes=Frame(frame_bytes=size))
        ops.append(op)
    unplanned = {op.index for op in ops if op.bodies and op.index not in bodies}
    sound = (op for op in ops if op.index not in inference.faulty and op.index not in unplanned)
    selection = select_kernels(sound, options, registry)
    graph = replace(graph, ops=tuple(ops))
    return Analysis(
        options, source, graph, selection.choices, obstacles + selection.obstacles, bodies
    )
