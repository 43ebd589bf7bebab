"""Bounds the stack of a run from the C text, since `compile` has no C compiler to ask.

It follows the deepest chain of calls. A routine in assembly has the frame that its builder counted,
and a C function is taken to keep all the variables that are in scope together on the stack.
"""

import math
import re
from collections.abc import Mapping
from functools import cache

from codegen.support.c_text import CFunction, functions_in
from codegen.target import Target

_TYPE = r"\b(?:u?int(\d*)(?:_t)?|unsigned|size_t|float|void)"
_VARIABLE = re.compile(rf"{_TYPE} [*\w]|, \*?\w+ = ")
_ARRAY = re.compile(rf"^ *(?:const )?{_TYPE} (\*?)\w+((?:\[\d+\])+)", re.MULTILINE)
_CALL = re.compile(r"(\w+)\(")

# In words: the registers that a function saves, floating-point ones too. The entry and a layer
# may each save all of them. What a helper saves is covered by the count of its variables.
_SAVED = 26
# In words: values that the compiler works out ahead of a loop. Layers that are inlined into the
# entry add to them, until the compiler reuses their slots or stops inlining.
_HOISTED, _HOISTED_PER_LAYER, _MOST_HOISTED = 16, 2, 56
# With register windows, in bytes: the room in each frame for eight registers, and its alignment.
_WINDOW = 48
# A library's function is taken to have this many such frames.
_LIBRARY_FRAMES = 2

# The bytes that libraries take. Any function may call memcpy, or the compiler's own arithmetic.
_RUNTIME = 64
# Reducing a large angle takes most of what a sine or a cosine needs.
_MATH = {
    **dict.fromkeys(("atanf", "erfcf", "expf", "expm1f", "fmodf", "logf", "powf", "sqrtf"), 192),
    **dict.fromkeys(("sinf", "cosf"), 768),
}
_VENDOR = 1024
# A PC's dynamic linker saves every vector register.
_HOSTED = 4096


def stack_bytes(
    code: str, entry: str, target: Target, calls_vendor: bool, routines: Mapping[str, int]
) -> int:
    """`routines` has the stack of each function in assembly, by its name."""
    word = 4 if target.emulator else 8
    window = _WINDOW * target.core.register_windows
    runtime = _RUNTIME + _LIBRARY_FRAMES * window
    known = {name: size + _LIBRARY_FRAMES * window for name, size in _MATH.items()} | {**routines}
    functions = {function.name: function for function in functions_in(code)}

    @cache
    def depth(name: str) -> int:
        if name not in functions:
            return known.get(name, 0)
        callees = {*_CALL.findall(functions[name].body)} - {name}
        in_c = _frame_bytes(functions[name], word) + window + max([runtime, *map(depth, callees)])
        # A float routine is either assembly or C, by the compiler's flags.
        return max(in_c, known.get(name, 0))

    layers = {*_CALL.findall(functions[entry].body)} & functions.keys()
    hoisted = min(_HOISTED + _HOISTED_PER_LAYER * len(layers), _MOST_HOISTED)
    outside = max(_VENDOR * calls_vendor, _HOSTED * (target.emulator is None))
    total = depth(entry) + word * (2 * _SAVED + hoisted) + outside
    return total + -total % 16


def _frame_bytes(function: CFunction, word: int) -> int:
    """The variables of blocks that follow each other share their space, but arrays may not."""
    in_scope, most = [len(_VARIABLE.findall(function.parameters))], 0
    for line in function.body.splitlines():
        if line.lstrip().startswith("}") and in_scope[1:]:
            in_scope.pop()
        if line.endswith("{"):
            in_scope.append(0)
        in_scope[-1] += len(_VARIABLE.findall(line))
        most = max(most, sum(in_scope))
    return word * most + _array_bytes(function.body, word)


def _array_bytes(body: str, word: int) -> int:
    total = 0
    for bits, pointer, lengths in _ARRAY.findall(body):
        element = word if pointer else int(bits or 32) // 8
        size = element * math.prod(map(int, re.findall(r"\d+", lengths)))
        total += size + -size % 8
    return total
