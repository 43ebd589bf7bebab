"""The `BinaryRun` for int8 values. It is scalar, and needs only MULSH and a zero-overhead loop."""

from collections.abc import Callable, Iterator

from codegen.kernels.assembly.listing import Routine
from codegen.kernels.assembly.records import Register
from codegen.kernels.assembly.xtensa.builder import Xtensa
from codegen.kernels.assembly.xtensa.operands import A2, A3, A4, A5, A6, A7, A8, A
from codegen.kernels.assembly.xtensa.requantise import ScalarFinish, ScalarRequantiser
from codegen.kernels.isa.mac16.common import NEEDS, store_output, with_bounds
from codegen.kernels.nests.contracts import Side
from codegen.kernels.requantise.epilogue import Epilogue, RoundingMode
from codegen.ops.elementwise.binary import Term
from codegen.target import Core

EACH_TURN = "Each turn."
_MNEMONICS = {"+": "add", "-": "sub", "*": "mull"}
# No product of two int8 values, and no sum of two that are raised by 20 bits, is larger.
_LARGEST = 2**28

_OUT, _COUNT, _SPARE = A4, A5, A8


def binary_run(
    core: Core,
    symbol: str,
    sides: tuple[Side, Side],
    rest: int,
    epilogue: Epilogue,
    **_unused: object,
) -> Routine:
    asm, free, rescale = Xtensa(), iter(A[9:]), epilogue.rescale
    assert rescale and rescale.shared
    is_small = _LARGEST + abs(rescale.shared.offset) < 2**30 - 2
    finish = ScalarFinish(epilogue, is_small and rescale.rounding is not RoundingMode.TO_EVEN)
    # An operand that does not move stays in the register that it came in.
    moving = [
        (pointer, value, _scaler(asm, side[1], value, free))
        for pointer, value, side in zip((A2, A3), (A6, A7), sides, strict=True)
        if side and side[1]
    ]
    operands = A6 if sides[0] else A2, A7 if sides[1] else A3
    held = {name: next(free) for name in ("multiplier", "offset")}
    requantiser = with_bounds(ScalarRequantiser(asm, finish, held, _SPARE), free)
    requantiser.begin()
    turn = 1 if rest else 2
    if turn > 1:
        asm("srli", _COUNT, _COUNT, 1)

    def advance() -> None:
        for pointer, _, _ in moving:
            asm("addi", pointer, pointer, turn)

    with asm.counted_loop(EACH_TURN, _COUNT):
        for index in range(turn):
            for pointer, value, _ in moving:
                asm("l8ui", value, pointer, index)
            for _, _, scale in moving:
                scale()
            asm(_MNEMONICS[symbol], A6, *operands)
            store_output(requantiser, A6, 0, _OUT, index, *[advance] * (index + 1 == turn))
        asm("addi", _OUT, _OUT, turn)

    names = (
        f"const int8_t *{n}" if own else f"int32_t {n}" for n, own in zip("ab", sides, strict=True)
    )
    parameters = f"{', '.join(names)}, int8_t *out, int count"
    return Routine(f"Computes `count` results of a {symbol} b.", parameters, asm.finish(), NEEDS)


def _scaler(
    asm: Xtensa, term: Term, value: Register, free: Iterator[Register]
) -> Callable[[], None]:
    """What applies the term to a byte. Its numbers are first put in registers from `free`."""

    def held(number: int) -> Register:
        asm.constant(register := next(free), number)
        return register

    zero = held(term.zero_point) if term.zero_point else None
    bits, shift = term.gain.bit_length() - 1, -term.multiplier.shift if term.multiplier else 0
    # As in `ScalarRequantiser`, four times the value lets one offset do both roundings.
    scale = term.multiplier and (held(term.multiplier.mantissa), held((1 << shift) | 1))

    def apply() -> None:
        asm("sext", value, value, 7)
        if zero:
            asm("sub", value, value, zero)
        if bits:
            asm("slli", value, value, bits + 2 * bool(scale))
        if scale:
            asm("mulsh", value, value, scale[0])
            if shift:
                asm("srai", _SPARE, value, 31)
                asm("addx2", value, _SPARE, value)
            asm("add", value, value, scale[1])
            asm("srai", value, value, shift + 1)

    return apply
