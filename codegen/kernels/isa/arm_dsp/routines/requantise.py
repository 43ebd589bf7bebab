"""Turns an integer tile's sums into outputs, by the stages of its `Epilogue`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import assert_never

from codegen.ir import DType
from codegen.kernels.assembly.records import Register
from codegen.kernels.assembly.thumb.builder import Thumb
from codegen.kernels.assembly.thumb.operands import asr, lsr
from codegen.kernels.isa.arm_dsp.packing import encoded_multiplier
from codegen.kernels.isa.arm_dsp.routines.common import load_weights
from codegen.kernels.requantise.epilogue import (
    AddBias,
    Amplify,
    Bound,
    Epilogue,
    Reduce,
    Rescale,
    RoundingMode,
    Slope,
    Stage,
    Staircase,
    WideRescale,
)
from codegen.support.errors import InternalError


@dataclass(frozen=True)
class Requantiser:
    """Call `begin` once, then `load_channel` for each channel, and `apply` to each of its sums."""

    asm: Thumb
    epilogue: Epilogue
    # Four registers in rising order, which hold a channel's words of scale data. Four words fill
    # them all, and fewer start at the second.
    scale: Sequence[Register]
    # The bits by which a `Slope`'s sums and offset are too large: see `raised`.
    raised_by: int = 0

    @property
    def store(self) -> str:
        """The instruction that stores an output."""
        return {1: "strb", 2: "strh", 4: "str"}[self.epilogue.dtype.size]

    @property
    def loaded(self) -> Sequence[Register]:
        """The registers that take a channel's words of scale data."""
        words = self.epilogue.words
        return self.scale if words == len(self.scale) else self.scale[1 : 1 + words]

    def begin(self) -> None:
        """Loads the part of a scale that all channels share, and that is therefore in the code."""
        self.asm.comment("Requantise and store.")
        if (stage := self.epilogue.rescale) and (shared := stage.shared):
            self.asm.constant(self.scale[1], int(encoded_multiplier(stage, shared.multiplier)))
            self.asm.constant(self.scale[2], shared.offset)
        elif stage and (zero := stage.zero_point) is not None:
            self.asm("mvn" if zero < 0 else "mov", self.scale[3], ~zero if zero < 0 else zero)

    def load_channel(
        self, offset: int | None = None, mixed: Sequence[tuple[Register, Register]] = ()
    ) -> None:
        """Loads a channel's scale from `offset` in the weights, or else as their next words.

        `mixed` pairs each of this channel's sums with the next channel's mixed sum. That channel's
        bias then comes before the scale, and its sums are separated while these are still exact.
        """
        bias = self.scale[:1] if mixed else ()
        is_full = self.epilogue.words == len(self.scale)
        load_weights(self.asm, bias if is_full else (*bias, *self.loaded), offset)
        for own, other in mixed:
            self.asm("sub", other, other, own)
            self.asm("add", other, bias[0], other, asr(8))
        if is_full:
            load_weights(self.asm, self.scale, None if offset is None else offset + 4 * len(bias))

    def apply(self, total: Register) -> None:
        for stage in self.epilogue:
            self._stage(stage, total)

    def _stage(self, stage: Stage, total: Register) -> None:
        asm, scale = self.asm, self.scale
        match stage:
            case AddBias():
                # The sums started from their bias.
                pass
            case Reduce():
                asm("asr", total, total, stage.bits)
            case Amplify():
                asm("mul", total, total, scale[0])
            case Rescale():
                self._rescale(stage, total)
            case Slope():
                asm("smmla" if self.raised_by else "smmlar", total, total, scale[1], scale[2])
                self._saturate(total, stage.dtype, stage.shift + self.raised_by)
            case WideRescale():
                slope, offset, shift, base = scale
                asm("smmla", total, total, slope, offset)
                asm("asr", total, total, shift)
                asm("add", total, total, base)
                self._saturate(total, stage.dtype, 0)
            case Bound():
                for end, beyond in ((stage.low, "lt"), (stage.high, "gt")):
                    if end is not None:
                        clamp_to(asm, total, int(end), beyond)
            case Staircase():
                raise InternalError("only a core with no long multiply takes a staircase")
            case _:
                assert_never(stage)

    def _rescale(self, stage: Rescale, total: Register) -> None:
        asm, (_, multiplier, offset, shift) = self.asm, self.scale
        if stage.rounding is RoundingMode.TO_EVEN:
            asm("mul", total, total, multiplier)
            # The last bit that this shifts out goes to the carry flag.
            asm("tst", total, total, lsr(stage.even_bit + 1))
            asm("adc", total, total, offset)
            self._saturate(total, stage.dtype, stage.even_bit)
            return
        mnemonic = "smmla" if stage.rounding is RoundingMode.ONCE else "smmlar"
        asm(mnemonic, total, total, multiplier, total)
        if stage.rounding is RoundingMode.TWICE:
            asm("add", total, total, total, asr(31))
        if stage.zero_point is not None:
            factor, zero_point = self.scale[2:]
            asm("smmlar", total, total, factor, zero_point)
        else:
            asm("add", total, total, offset)
            if not stage.shared:
                asm("asr", total, total, shift)
        self._saturate(total, stage.dtype, stage.shared.shift if stage.shared else 0)

    def _saturate(self, total: Register, dtype: DType, shift: int) -> None:
        mnemonic = "usat" if dtype is DType.UINT8 else "ssat"
        self.asm(mnemonic, total, 8 * dtype.size, total, asr(shift))


def clamp_to(asm: Thumb, total: Register, end: int, beyond: str) -> None:
    """Moves a value to `end` if it lies beyond that, on the side "lt" or "gt"."""
    if 0 < abs(end) < 256:
        asm("cmp", total, end)
        asm("it", beyond)
        asm(f"mov{beyond}", total, end)
    else:
        # Measured from the end, a value is clamped by masking it with its own sign.
        _add(asm, total, -end)
        asm("bic" if beyond == "lt" else "and", total, total, total, asr(31))
        _add(asm, total, end)


def _add(asm: Thumb, total: Register, value: int) -> None:
    """Adds 16 bits a byte at a time, as no register is free to hold them."""
    for part in filter(None, (abs(value) & 0xFF00, abs(value) & 0xFF)):
        asm("sub" if value < 0 else "add", total, total, part)
