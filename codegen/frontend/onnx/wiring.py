"""Which of a graph's nodes read which tensors, and which of them its outputs need."""

from collections.abc import Iterator, Sequence
from graphlib import CycleError, TopologicalSorter

from onnx import NodeProto

from codegen.frontend.onnx.files import damaged


def reads(node: NodeProto) -> Iterator[str]:
    """With the names that the graphs inside it read."""
    yield from filter(None, node.input)
    for attribute in node.attribute:
        yield from (name for inner in attribute.g.node for name in reads(inner))
        yield from (output.name for output in attribute.g.output)


def live_nodes(nodes: Sequence[NodeProto], outputs: Sequence[str]) -> list[tuple[int, NodeProto]]:
    """With their places in the file. The order is mended where a node comes before its inputs."""
    makers = {name: index for index, node in enumerate(nodes) for name in node.output if name}
    if len(makers) != sum(bool(name) for node in nodes for name in node.output):
        raise damaged("two nodes write the same tensor")
    needs: dict[int, set[int]] = {}
    reached = [makers[name] for name in outputs if name in makers]
    for index in reached:
        if index not in needs:
            needs[index] = {makers[name] for name in reads(nodes[index]) if name in makers}
            reached += needs[index]
    order = sorted(needs)
    if any(earlier >= index for index in order for earlier in needs[index]):
        try:
            order = list(TopologicalSorter(needs).static_order())
        except CycleError as error:
            raise damaged("its nodes form a cycle") from error
    return [(index, nodes[index]) for index in order]


def needed_names(nodes: Sequence[NodeProto], outputs: Sequence[str]) -> set[str]:
    return {*outputs, *(name for _, node in live_nodes(nodes, outputs) for name in reads(node))}
