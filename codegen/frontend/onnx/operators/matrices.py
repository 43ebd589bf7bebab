"""Gemm, MatMul and Einsum."""

import math
import string
from functools import reduce

import numpy as np

from codegen.frontend.onnx.builder import Builder
from codegen.frontend.onnx.fusing import arithmetic
from codegen.frontend.onnx.node import Lowering, Node, unsupported
from codegen.frontend.onnx.operators.elementwise import scaled
from codegen.ir import Tensor, format_shape
from codegen.ops.linear.convolution import DenseAttributes, is_mostly_zeros
from codegen.ops.linear.sliding import require_rank
from codegen.support.errors import BadLayer

# A tensor, and a letter for each of its axes.
_Term = tuple[Tensor, str]


def product(b: Builder, left: Tensor, right: Tensor) -> Tensor:
    """As `numpy.matmul`."""
    if not (left.shape and right.shape) or left.shape[-1] != right.shape[-2:][0]:
        raise BadLayer(
            f"{format_shape(left.shape)} and {format_shape(right.shape)} cannot be multiplied"
        )
    if len(right.shape) == 1:
        return b.reshaped(product(b, left, b.reshaped(right, (-1, 1))), left.shape[:-1])
    if len(left.shape) == 1:
        result = product(b, b.reshaped(left, (1, -1)), right)
        return b.reshaped(result, (*result.shape[:-2], result.shape[-1]))
    if right.is_constant and len(right.shape) == 2:
        own = DenseAttributes(keeps_rank=len(left.shape) > 2)
        zeros = np.zeros(right.shape[1])
        return b.layer("FULLY_CONNECTED", left, b.transposed(right, (1, 0)), zeros, own=own)
    if len(left.shape) == 2 and is_mostly_zeros(left):
        # Only a fully connected layer can leave out the zeros.
        return _swapped(b, product(b, _swapped(b, right), _swapped(b, left)))
    return b.layer("BATCH_MATMUL", left, right)


def _swapped(b: Builder, matrices: Tensor) -> Tensor:
    axes = range(len(matrices.shape))
    return b.transposed(matrices, (*axes[:-2], *axes[:-3:-1]))


def _gemm(b: Builder, node: Node) -> Tensor:
    left, right = (
        _swapped(b, node[position]) if node.get(name) else node[position]
        for position, name in enumerate(("transA", "transB"))
    )
    require_rank(right, 2, "second input")
    result = scaled(b, product(b, left, right), node.get("alpha", 1.0))
    beta = node.get("beta", 1.0)
    if not node.optional(2) or beta == 0:
        return result
    return arithmetic(b, "ADD", result, node[2] if beta == 1 else b.layer("MUL", node[2], beta))


def _einsum(b: Builder, node: Node) -> Tensor:
    given, arrow, wanted = node.get("equation").replace(" ", "").partition("->")
    spare = "".join(letter for letter in string.ascii_letters if letter not in given)
    terms, unnamed = [], 0
    for tensor, letters in zip(node.present, given.split(","), strict=True):
        extra = (len(tensor.shape) - len(letters) + 3) * ("..." in letters)
        terms.append((tensor, letters.replace("...", spare[:extra][::-1])))
        unnamed = max(unnamed, extra)
    if any(not len(set(letters)) == len(letters) == len(t.shape) for t, letters in terms):
        raise unsupported("an equation that repeats a letter in one input")
    if not arrow:
        wanted = "..." + "".join(sorted(c for c in given if c.isalpha() and given.count(c) == 1))
    wanted = wanted.replace("...", spare[:unnamed][::-1])

    def step(left: _Term, position: int) -> _Term:
        later = "".join(letters for _, letters in terms[position + 1 :])
        return _contracted(b, left, terms[position], wanted + later)

    return _arranged(b, reduce(step, range(1, len(terms)), terms[0]), wanted)


def _arranged(b: Builder, term: _Term, wanted: str) -> Tensor:
    """Summed over the axes that are not wanted, and with the others in that order."""
    tensor, letters = term
    if summed := [axis for axis, letter in enumerate(letters) if letter not in wanted]:
        tensor = b.layer("SUM", tensor, summed)
    left = [letter for letter in letters if letter in wanted]
    return b.transposed(tensor, list(map(left.index, wanted)))


def _contracted(b: Builder, left: _Term, right: _Term, needed: str) -> _Term:
    both = [letter for letter in left[1] if letter in right[1]]
    batch, depth = ("".join(c for c in both if (c in needed) == kept) for kept in (True, False))
    rows, columns = (
        "".join(c for c in t[1] if c in needed and c not in both) for t in (left, right)
    )
    sizes = {
        c: n
        for tensor, letters in (left, right)
        for c, n in zip(letters, tensor.shape, strict=True)
    }

    def matrices(term: _Term, down: str, across: str) -> Tensor:
        tensor = _arranged(b, term, batch + down + across)
        sides = (math.prod(sizes[letter] for letter in side) for side in (down, across))
        return b.reshaped(tensor, (*tensor.shape[: len(batch)], *sides))

    result = product(b, matrices(left, rows, depth), matrices(right, depth, columns))
    shape = (*result.shape[:-2], *(sizes[letter] for letter in rows + columns))
    return b.reshaped(result, shape), batch + rows + columns


LOWERINGS: dict[str, Lowering] = {
    "Einsum": _einsum,
    "Gemm": _gemm,
    "MatMul": lambda b, node: product(b, node[0], node[1]),
}
