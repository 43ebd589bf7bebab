"""The rough cycles of memcpy and memmove, on any core."""

CYCLES_PER_COPY = 30
CYCLES_PER_COPIED_BYTE = 0.8


def copy_cycles(copies: int, total_bytes: int) -> float:
    return copies * CYCLES_PER_COPY + total_bytes * CYCLES_PER_COPIED_BYTE
