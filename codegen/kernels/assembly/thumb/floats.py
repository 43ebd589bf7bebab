"""What the float routines of the FPU and of Helium share."""

import struct

from codegen.kernels.requantise.epilogue import Bound, Epilogue


def float_bits(value: float) -> int:
    """The word that holds it as a float32."""
    return int.from_bytes(struct.pack(">f", value))


def bounds(epilogue: Epilogue) -> list[tuple[int, str]]:
    """Each end of the clamp, as its bits and the condition under which a value is beyond it.

    That is "mi" for the low end and "gt" for the high one, and NaN meets neither.
    """
    return [
        (float_bits(end), beyond)
        for stage in epilogue
        if isinstance(stage, Bound)
        for end, beyond in ((stage.low, "mi"), (stage.high, "gt"))
        if end is not None
    ]
