"""Orders the loads and multiplies that slide a depthwise filter along a plane."""

from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

# Besides the three pointers and the counter.
REGISTERS = 10


class Word(NamedTuple):
    """Two values side by side: of the plane's row, or of the filter's."""

    is_weight: bool
    position: int
    row: int = 0


class Multiply(NamedTuple):
    mnemonic: str
    pixel: int
    value: Word
    weight: Word


class Batch(NamedTuple):
    """Loads that follow each other, and so take a cycle each, and then the work that they allow."""

    loads: tuple[tuple[int, Word], ...]
    # A mnemonic, a pixel, and the spare registers that hold its operands.
    multiplies: tuple[tuple[str, int, int, int], ...]


def weight_pairs(taps: int, stride: int) -> list[int]:
    """The first tap of each word of a filter's row. An odd stride needs pairs at both parities."""
    return list(range(taps - 1)) if stride % 2 and taps > 1 else list(range(0, taps, 2))


def _multiplies(taps: int, stride: int, pixels: int, row: int = 0) -> list[Multiply]:
    pairs, found = weight_pairs(taps, stride), []
    for pixel in range(pixels):
        tap = 0
        while tap < taps:
            word, is_odd = divmod(pixel * stride + tap, 2)
            first = tap if tap in pairs else tap - 1
            is_pair = not is_odd and tap + 1 < taps
            mnemonic = "smlad" if is_pair else f"smla{'bt'[is_odd]}{'bt'[tap - first]}"
            operands = Word(False, word, row), Word(True, pairs.index(first), row)
            found.append(Multiply(mnemonic, pixel, *operands))
            tap += 1 + is_pair
    return found


def _batched(order: list[Multiply], spare: int) -> tuple[Batch, ...]:
    """Each batch takes as much of what is left as its registers can hold the operands of."""
    held: dict[Word, int] = {}
    batches = []
    while order:
        needed: dict[Word, None] = {}
        for multiply in order:
            if len(wider := needed | dict.fromkeys(multiply[2:])) > spare:
                break
            needed = wider
        kept = {word: register for word, register in held.items() if word in needed}
        free = (register for register in range(spare) if register not in kept.values())
        # Sorting puts the plane's words before the filter's, so the loads change memory only once.
        loads = tuple((next(free), word) for word in sorted(needed) if word not in kept)
        held = kept | {word: register for register, word in loads}
        ready = [m for m in order if m.value in held and m.weight in held]
        order = [m for m in order if m not in ready]
        work = ((m.mnemonic, m.pixel, held[m.value], held[m.weight]) for m in ready)
        batches.append(Batch(loads, tuple(work)))
    return tuple(batches)


def cycles(batches: tuple[Batch, ...], in_one_memory: bool = False) -> int:
    """The first load of a batch from each memory, the plane's or the filter's, takes 2."""
    memories = ({in_one_memory or word.is_weight for _, word in batch.loads} for batch in batches)
    return sum(map(len, memories)) + sum(len(own.loads) + len(own.multiplies) for own in batches)


def _orders(taps: int, stride: int, pixels: int, rows: int) -> Iterator[list[Multiply]]:
    """Row by row, and within each by the plane's words or by the filter's."""
    multiplies = [m for row in range(rows) for m in _multiplies(taps, stride, pixels, row)]
    yield sorted(multiplies, key=lambda m: (m.value.row, m.value, m.weight))
    yield sorted(multiplies, key=lambda m: (m.value.row, m.weight, m.value))


@cache
def slide(taps: int, stride: int, pixels: int) -> tuple[Batch, ...]:
    """One row of a filter that is read from flash."""
    orders = _orders(taps, stride, pixels, 1)
    return min((_batched(order, REGISTERS - pixels) for order in orders), key=cycles)


@cache
def slide_from_stack(taps: int, stride: int, pixels: int, rows: int) -> tuple[Batch, ...]:
    """All the rows of a filter that is on the stack, which frees the register of its pointer."""
    orders = _orders(taps, stride, pixels, rows)
    found = (_batched(order, REGISTERS + 1 - pixels) for order in orders)
    return min(found, key=lambda batches: cycles(batches, in_one_memory=True))
