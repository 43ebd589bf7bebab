"""NonMaxSuppression and NonZero, and the nodes that work on the rows that those choose.

Such a result is padded to the most rows that it can have. The walk holds only a stand-in for it,
which no layer can read. So a node is refused unless it has a rule here, which runs the node's
ordinary lowering on the padded tensor, keeps the padding out of the result, and says which axis of
the result is counted.
"""

from collections.abc import Sequence

from codegen.frontend.onnx.builder import Builder
from codegen.frontend.onnx.counted import choosing, gathering, shaping, values
from codegen.frontend.onnx.counted.rows import Rows, Rule
from codegen.frontend.onnx.counted.sizes import settled
from codegen.frontend.onnx.lengths import uncountable
from codegen.frontend.onnx.node import Lowering, Node
from codegen.ir import Tensor

LOWERINGS = choosing.LOWERINGS
_RULES: dict[str, Rule] = choosing.RULES | gathering.RULES | shaping.RULES | values.RULES


def lowered(b: Builder, node: Node, lower: Lowering) -> Sequence[Tensor]:
    """Any node's results, by way of its rule if it needs one."""
    rows = Rows(b, node, lower)
    size = node.optional(shaping.SIZE_INPUTS.get(node.kind, len(node.inputs)))
    if any(rows.counted) or (size and size.id in b.varying):
        if node.kind not in _RULES:
            raise uncountable()
        return _RULES[node.kind](rows)
    results = rows.lowered()
    return [settled(b, result) for result in results] if b.varying else results
