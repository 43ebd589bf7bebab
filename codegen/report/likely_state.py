"""Finds the inputs and outputs that look like state, so that `inspect` can suggest `--state`.

Shapes alone would pair a denoiser's input with its output, so the names must agree too.
"""

import re

from codegen.ir import Graph, Tensor
from codegen.passes.prepare.carry_state import long_axes

# Words that only tell one run's value from the next one's.
_WHEN = re.compile(r"in|out|input|output|next|new|updated|present|prev|previous|past|old|last|init")
# Words by which an input says that it is state, whatever its output is called.
_STATE = re.compile(r"states?|caches?|hidden|memory|mem|past|h|c|hx|cx")


def likely_state(graph: Graph) -> dict[str, str]:
    """Each such input's name, with that of its output."""
    keys = graph.output_keys or [""] * len(graph.outputs)
    outputs = {key or tensor.name: tensor for key, tensor in zip(keys, graph.outputs, strict=True)}
    fitting = {
        (name := tensor.key or tensor.name): [
            other
            for other, output in outputs.items()
            if name and other and long_axes(output) == long_axes(tensor)
            if _depends(graph, output, tensor)
        ]
        for tensor in graph.inputs
    }
    pairs = {}
    for name, others in fitting.items():
        named_alike = [other for other in others if _subject(other) == _subject(name) != []]
        if len(named_alike) == 1:
            pairs[name] = named_alike[0]
    unpaired = [n for n in fitting if n not in pairs and any(map(_STATE.fullmatch, _words(n)))]
    for name in unpaired:
        free = [other for other in fitting[name] if other not in pairs.values()]
        if len(free) == 1 and sum(free[0] in fitting[rival] for rival in unpaired) == 1:
            pairs[name] = free[0]
    return pairs if len(set(pairs.values())) < len(outputs) else {}


def _words(name: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+", name)]


def _subject(name: str) -> list[str]:
    """What is left of names such as `next_h`, `stateN`, `h0` and `hn`: `h`, `state` and `h`."""
    words = _words(re.sub(r"(?<=^[hc])[0n]$|(?<=[a-z])N$", "", name))
    subject = [word for word in words if not _WHEN.fullmatch(word)]
    return [] if all(word.isdigit() for word in subject) else subject


def _depends(graph: Graph, output: Tensor, source: Tensor) -> bool:
    reached = {source.id}
    for op in graph.ops:
        if any(tensor.id in reached for tensor in op.present_inputs):
            reached.update(tensor.id for tensor in op.outputs)
    return output.id in reached
