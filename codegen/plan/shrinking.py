"""What to advise for a model that does not fit: only changes that would help this one."""

from codegen.ir import DType, Graph, format_shape
from codegen.ops import operator_of
from codegen.target.options import Options

_QUANTISE = "quantise the model with `lite2c quantize`"


def for_less_ram(graph: Graph, options: Options) -> str:
    """A clause such as "shrink the largest tensors"."""
    largest = max((t for t in graph.tensors.values() if not t.is_constant), key=lambda t: t.nbytes)
    is_float = largest.dtype is DType.FLOAT32
    neighbours = [
        op for op in graph.ops if largest.id in {t.id for t in (*op.present_inputs, op.output)}
    ]
    is_end = largest.id in {tensor.id for tensor in (*graph.inputs, *graph.outputs)}
    is_converted = all(op.kind in ("QUANTIZE", "DEQUANTIZE") for op in neighbours)
    ways = ["leave out --keep-io"] * options.keep_io
    if is_float and is_end and neighbours and is_converted and not options.integer_io:
        ways.append("add --integer-io")
    elif is_float and _float_weight_bytes(graph):
        ways.append(_QUANTISE)
    place = f", at {neighbours[0].title}" if neighbours else ""
    ways.append(f"shrink the largest tensors, such as {format_shape(largest.shape)}{place}")
    return ", or ".join(ways)


def for_less_flash(graph: Graph, constant_bytes: int) -> str:
    if 2 * _float_weight_bytes(graph) >= constant_bytes:
        return f"{_QUANTISE}, which takes a weight from 4 bytes to 1"
    return "shrink the weights"


def _float_weight_bytes(graph: Graph) -> int:
    """Those that `quantize` would narrow. It takes no model that is partly quantised already."""
    if any(t.is_quantised or t.is_half for t in graph.tensors.values()):
        return 0
    products = (op for op in graph.ops if not op.bodies and operator_of(op).macs(op))
    weights = {t.id: t for op in products for t in op.present_inputs if t.is_constant}
    return sum(tensor.nbytes for tensor in weights.values() if tensor.dtype is DType.FLOAT32)
