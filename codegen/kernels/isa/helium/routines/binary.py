"""Integer MUL, ADD and SUB. Eight values make two vectors: the even values, and the odd ones."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from codegen.ir import DType
from codegen.kernels.assembly.listing import Routine, pointer_to
from codegen.kernels.assembly.records import Instruction, Line, Register
from codegen.kernels.assembly.thumb.mve import SIZE_LETTERS, Mve
from codegen.kernels.assembly.thumb.operands import (
    R0,
    R1,
    R2,
    R3,
    R4,
    R5,
    R6,
    R7,
    R8,
    R9,
    R10,
    R11,
    R12,
    Q,
    post_indexed,
)
from codegen.kernels.isa.helium.routines import requantise
from codegen.kernels.isa.helium.routines.common import INTEGER_NEEDS
from codegen.kernels.requantise.epilogue import Epilogue
from codegen.ops.arithmetic.activation import Clamp
from codegen.ops.elementwise.binary import Term
from codegen.target import Core

_OUT, _COUNT, _MANTISSA, _OFFSET, _ONE, _GAIN, _SPARE = R2, R3, R6, R7, R10, R11, R12
_RESULTS = Q[:2]
_VALUES = 8
_EVEN, _ODD = 0, 1
# The letter by which an instruction takes the even (bottom) or the odd (top) 16-bit lanes.
_HALF_LETTERS = "bt"
# VSHLL gives a gain of at most 2^15 as it widens. Bytes have room for this much more beforehand.
_MOST_LATE_GAIN, _EARLY_GAIN = 2**15, 64
_ON_THE_MULTIPLIER = ("vmul", "vqdmulh", "vqrdmulh", "vqdmlah")

# The type of an operand that moves, and the scaling that it needs. False for a single value.
Side = tuple[DType, Term] | Literal[False]


class _Operand(NamedTuple):
    # None for a single value, which the caller has scaled.
    term: Term | None
    # The pointer, or else that value.
    argument: Register
    minus_zero_point: Register
    mantissa: Register
    # Of ADD and SUB: the even and the odd values, in 32 bits.
    halves: tuple[Register, ...]


def binary_run(
    core: Core,
    *,
    output: tuple[DType, int, Clamp],
    symbol: str,
    sides: tuple[Side, Side],
    epilogue: Epilogue,
    rest: int,
    **_: object,
) -> Routine:
    """run(a, b, out, count) computes `count` int8 or int16 results, of the type in `output`.

    An operand that moves is a pointer to values of that type. Any other is one value, scaled.
    `epilogue` has a shared scale, and says all that the nest's other keywords do.
    If `rest` is 0, `count` is a multiple of 8. It may be 0.
    Values need only their own alignment, nothing is touched past an end, and `out` may be an input.
    """
    asm, dtype = Mve(core), output[0]
    a_term, b_term = (side[1] if side else None for side in sides)
    operands = _Operand(a_term, R0, R4, R8, Q[:2]), _Operand(b_term, R1, R5, R9, Q[2:4])
    _Run(asm, dtype, symbol, operands, epilogue).build(is_ragged=bool(rest))
    a, b = (
        f"const {pointer_to(dtype, name)}" if term else f"int32_t {name}"
        for name, term in (("a", a_term), ("b", b_term))
    )
    return Routine(
        f"`count` results of a {symbol} b, eight at a time.",
        f"{a}, {b}, {pointer_to(dtype, 'out')}, int count",
        asm.finish(),
        INTEGER_NEEDS,
    )


@dataclass(frozen=True)
class _Run:
    asm: Mve
    dtype: DType
    symbol: str
    operands: tuple[_Operand, _Operand]
    epilogue: Epilogue

    def build(self, is_ragged: bool) -> None:
        asm = self.asm
        self._load_constants()
        asm("lsr", _SPARE, _COUNT, 3)
        with asm.counted_loop(f"Each {_VALUES} values.", _SPARE, may_be_empty=True):
            self._eight(is_ragged=False)
        if is_ragged:
            done = asm.label()
            asm.comment("The values that are left over.")
            asm("ands", _COUNT, _VALUES - 1)
            asm("beq", done)
            asm("vctp.16", _COUNT)
            self._eight(is_ragged=True)
            asm.place(done)

    def _load_constants(self) -> None:
        asm = self.asm
        asm.role("the even and the odd results", *_RESULTS)
        asm.role("the mantissa and the offset that requantise them", _MANTISSA, _OFFSET)
        asm("mov", _ONE, 1)
        if self.symbol != "*":
            asm("mov", _GAIN, _EARLY_GAIN)
        for operand in self.operands:
            if operand.term and operand.term.zero_point:
                asm.constant(operand.minus_zero_point, -operand.term.zero_point % 2**16)
            if operand.term and operand.term.multiplier:
                asm.constant(operand.mantissa, operand.term.multiplier.mantissa)
        requantise.load_shared_scale(asm, self.epilogue.shared, (_MANTISSA, _OFFSET))

    def _eight(self, is_ragged: bool) -> None:
        asm, results, size = self.asm, _RESULTS[_EVEN], self.dtype.size
        if self.symbol == "*":
            self._products(is_ragged)
        else:
            self._sums(is_ragged)
        asm("vqmovnt.s32", results, _RESULTS[_ODD])
        if size == 1:
            asm("vqmovnb.s16", results, results)
        requantise.clamp(asm, self.epilogue, [results], 8 * size, _SPARE)
        with asm.predicated(is_ragged):
            asm(f"vstr{SIZE_LETTERS[size]}.16", results, post_indexed(_OUT, _VALUES * size))

    def _products(self, is_ragged: bool) -> None:
        asm, factors = self.asm, Q[2:4]
        for vector, operand in zip(factors, self.operands, strict=True):
            if operand.term:
                self._load_centred(vector, operand, is_ragged)
            else:
                asm("vdup.16", vector, operand.argument)
        # The even half runs ahead, so that its additions meet the odd half's multiplications.
        asm("vmullb.s16", _RESULTS[_EVEN], *factors)
        self._start_requantising(_EVEN)
        with asm.captured() as even:
            self._finish_requantising(_EVEN)
        with asm.captured() as odd:
            asm("vmullt.s16", _RESULTS[_ODD], *factors)
            self._start_requantising(_ODD)
            self._finish_requantising(_ODD)
        asm.extend(_alternated(even, odd))

    def _sums(self, is_ragged: bool) -> None:
        asm = self.asm
        for operand in self.operands:
            # The values are loaded where the odd ones will be, so the even ones are widened first.
            if operand.term:
                loaded = operand.halves[_ODD]
                self._load_centred(loaded, operand, is_ragged)
                if operand.term.gain > _MOST_LATE_GAIN:
                    asm("vmul.i16", loaded, loaded, _GAIN)
            self._widen(operand, _EVEN)
        with asm.captured() as even:
            self._half_of_sums(_EVEN)
        with asm.captured() as odd:
            self._half_of_sums(_ODD)
        asm.extend(_alternated(even, odd))

    def _half_of_sums(self, half: int) -> None:
        for operand in self.operands:
            if half == _ODD:
                self._widen(operand, _ODD)
            if multiplier := operand.term and operand.term.multiplier:
                vector = operand.halves[half]
                requantise.rescale_operand(self.asm, vector, multiplier, operand.mantissa, _ONE)
        a, b = (operand.halves[half] for operand in self.operands)
        self.asm("vadd.i32" if self.symbol == "+" else "vsub.i32", _RESULTS[half], a, b)
        self._start_requantising(half)
        self._finish_requantising(half)

    def _load_centred(self, vector: Register, operand: _Operand, is_ragged: bool) -> None:
        """Eight values less their zero point, in 16-bit lanes."""
        load = "vldrb.s16" if self.dtype.size == 1 else "vldrh.16"
        with self.asm.predicated(is_ragged):
            self.asm(load, vector, post_indexed(operand.argument, _VALUES * self.dtype.size))
        if operand.term and operand.term.zero_point:
            self.asm("vadd.i16", vector, vector, operand.minus_zero_point)

    def _widen(self, operand: _Operand, half: int) -> None:
        """Takes half of the values to 32 bits, with what is left of their gain."""
        vector, loaded, letter = operand.halves[half], operand.halves[_ODD], _HALF_LETTERS[half]
        if not operand.term:
            self.asm("vdup.32", vector, operand.argument)
            return
        gain = operand.term.gain
        if gain > _MOST_LATE_GAIN:
            gain //= _EARLY_GAIN
        if gain > 1:
            self.asm(f"vshll{letter}.s16", vector, loaded, gain.bit_length() - 1)
        else:
            self.asm(f"vmovl{letter}.s16", vector, loaded)

    @property
    def _requantiser(self) -> requantise.VectorRequantiser:
        return requantise.VectorRequantiser(self.asm, requantise.rescale_of(self.epilogue), _ONE)

    def _start_requantising(self, half: int) -> None:
        self._requantiser.multiply(_RESULTS[half], _MANTISSA)
        self._requantiser.fix_ties(_RESULTS[half])
        # The factors are needed until the odd products exist, and those have no vector before.
        is_early_product = self.symbol == "*" and half == _EVEN
        spare = _RESULTS[_ODD] if is_early_product else self.operands[1].halves[half]
        self._requantiser.send_ties_to_even(_RESULTS[half], spare)

    def _finish_requantising(self, half: int) -> None:
        """The even results are then narrowed, which leaves room between them for the odd ones."""
        self._requantiser.add_offset(_RESULTS[half], _OFFSET)
        # VQSHRN would shift and narrow at once, but GNU as 2.40 encodes it as the rounding form.
        self._requantiser.shift_down(_RESULTS[half])
        if half == _EVEN:
            self.asm("vqmovnb.s32", _RESULTS[half], _RESULTS[half])


def _alternated(first: Sequence[Line], second: Sequence[Line]) -> Iterator[Line]:
    """Merges two independent runs, so that the multiplier and the adder take turns if they can."""

    def multiplies(line: Line) -> bool:
        return isinstance(line, Instruction) and line.mnemonic.startswith(_ON_THE_MULTIPLIER)

    due, other, has_multiplied = list(first), list(second), False
    while due and other:
        if multiplies(due[0]) == has_multiplied != multiplies(other[0]):
            due, other = other, due
        has_multiplied = multiplies(due[0])
        yield due.pop(0)
        due, other = other, due
    yield from due or other
