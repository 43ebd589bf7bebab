"""`--state IN=OUT`: makes a variable of an input, and of the output that the next run is given."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from codegen.ir import Array, DType, Graph, Op, Rounding, Shape, Tensor, Variable
from codegen.ir.printer import format_type
from codegen.ops import BUILT_IN, evaluate
from codegen.ops.checks import layer_obstacles
from codegen.passes.context import Context
from codegen.passes.prepare.named_ends import input_position, output_position
from codegen.support.errors import Refusal


class StatePair(NamedTuple):
    """An input and the output that feeds it, by their positions among the model's ends."""

    input: int
    output: int
    # Real zeros, as the input stores them.
    initial: Array
    # The layer that gives the output the input's encoding, if the two differ.
    conversion: Op | None

    def next_input(self, output: Array) -> Array:
        converted = evaluate(self.conversion, [output]) if self.conversion else output
        return converted.reshape(self.initial.shape)


def state_pairs(graph: Graph, names: Mapping[str, str], rounding: Rounding) -> list[StatePair]:
    """Looks up the ends that the user named, and refuses those that cannot be paired."""
    pairs: dict[int, StatePair] = {}
    for input_name, output_name in names.items():
        option = f"--state {input_name}={output_name}"
        fed = input_position(graph, input_name, "--state")
        feeding = output_position(graph, output_name, "--state")
        before, after = graph.inputs[fed], graph.outputs[feeding]
        if fed in pairs:
            raise Refusal(f"--state names the input {before.name!a} twice. Give it one output.")
        if after.is_constant:
            raise Refusal(f"{option}: that output is a constant. Name the input's next value.")
        if after.name in graph.row_counts:
            raise Refusal(f"{option}: that output's count of rows varies. Pad it to a fixed count.")
        conversion = _conversion(after, before, rounding)
        if long_axes(before) != long_axes(after) or (conversion and layer_obstacles(conversion)):
            raise Refusal(
                f"{option}: the input is {format_type(before)}, and the output is "
                f"{format_type(after)}. Name ends of one shape, whose types are the same or are "
                "float32 and quantised ones. --input-shape sets sizes that the file leaves open."
            )
        pairs[fed] = StatePair(fed, feeding, before.real_zeros(), conversion)
    if pairs and len({pair.output for pair in pairs.values()}) == len(graph.user_outputs):
        raise Refusal(
            "--state would leave the model with no output. Export it with a second output that "
            "has the same value."
        )
    return [pairs[position] for position in sorted(pairs)]


def long_axes(tensor: Tensor) -> Shape:
    """Its shape without the axes of size 1, which make no difference to the order of its values."""
    return tuple(size for size in tensor.shape if size != 1)


def carry_state(graph: Graph, context: Context) -> Graph:
    numbering, labeller = context.numbering, context.labeller
    pairs = state_pairs(graph, context.options.state, context.options.rounding)
    for pair in pairs:
        before, value = graph.inputs[pair.input], graph.outputs[pair.output]
        label, conversion = f"state_{pair.input}", pair.conversion
        if not conversion and (quantisers := _only_quantised(graph, before)):
            # Quantising at the end of one run gives the same bits as at the start of the next.
            before, conversion = replace(quantisers[0].output, name=before.name), quantisers[0]
            graph = replace(graph, ops=tuple(op for op in graph.ops if op not in quantisers))
            graph = graph.renewed({op.output.id: before for op in quantisers})
        added = []
        if conversion and (stored := _before_dequantising(graph, value, before)):
            value = stored
        elif conversion:
            output = numbering.tensor(replace(before, shape=value.shape))
            layer = numbering.layer(conversion.kind, [value], output, conversion.attributes)
            layer = replace(layer, rounding=conversion.rounding)
            added.append(labeller.labelled(layer, f"convert_{label}"))
            value = output
        assignment = numbering.layer("ASSIGN_VARIABLE", [value], numbering.tensor(before))
        added.append(labeller.labelled(assignment, f"keep_{label}"))
        is_cleared = not before.is_quantised
        variable = Variable(before, assignment.output, before.real_zeros(), is_cleared=is_cleared)
        graph = replace(graph, ops=(*graph.ops, *added), variables=(*graph.variables, variable))
    fed, feeding = {pair.input for pair in pairs}, {pair.output for pair in pairs}
    return replace(
        graph,
        inputs=tuple(end for at, end in enumerate(graph.inputs) if at not in fed),
        outputs=tuple(end for at, end in enumerate(graph.outputs) if at not in feeding),
        output_keys=tuple(key for at, key in enumerate(graph.output_keys) if at not in feeding),
    )


def _encoding(tensor: Tensor) -> tuple[DType, tuple[float, int] | None]:
    return tensor.dtype, (tensor.scale, tensor.zero_point) if tensor.is_quantised else None


def _conversion(source: Tensor, like: Tensor, rounding: Rounding) -> Op | None:
    """A layer, in no graph as yet, that gives `source` the encoding of `like`."""
    if _encoding(source) == _encoding(like):
        return None
    kind = "DEQUANTIZE" if like.dtype is DType.FLOAT32 else "QUANTIZE"
    output = replace(like, shape=source.shape)
    return Op(0, kind, (source,), (output,), BUILT_IN[kind].attribute_class(), rounding=rounding)


def _only_quantised(graph: Graph, end: Tensor) -> list[Op]:
    """The layers that read a float input, if all that they do is to quantise it alike."""
    readers = graph.readers[end.id]
    if end.dtype is not DType.FLOAT32 or any(tensor.id == end.id for tensor in graph.outputs):
        return []
    if any(op.kind != "QUANTIZE" for op in readers):
        return []
    return readers if len({(op.attributes, _encoding(op.output)) for op in readers}) == 1 else []


def _before_dequantising(graph: Graph, value: Tensor, like: Tensor) -> Tensor | None:
    """The tensor that `value` is dequantised from, if that has the encoding of `like` already."""
    for op in graph.ops:
        if op.output.id == value.id and op.kind == "DEQUANTIZE":
            return op.input(0) if _encoding(op.input(0)) == _encoding(like) else None
    return None
