"""Tracks what each byte of a memory holds, in ranges, for the plan checker."""

from bisect import bisect_left, bisect_right

# A tensor or a constant, and the byte of it that would lie at address 0. None is anything else.
Label = tuple[object, int] | None


class Contents:
    def __init__(self) -> None:
        # Range i starts at _starts[i], and ends where the next one starts.
        self._starts = [0]
        self._labels: list[Label] = [None]

    def write(self, start: int, stop: int, label: Label) -> None:
        first, last = bisect_left(self._starts, start), bisect_right(self._starts, stop)
        after = self._labels[last - 1]
        ranges = [(start, label)] if first == 0 or self._labels[first - 1] != label else []
        if after != label:
            ranges.append((stop, after))
        self._starts[first:last] = [edge for edge, _ in ranges]
        self._labels[first:last] = [held for _, held in ranges]

    def holds(self, start: int, stop: int, label: Label) -> bool:
        """Neighbours with one label are always merged, so the bytes must lie in a single range."""
        index = bisect_right(self._starts, start) - 1
        reaches = index + 1 == len(self._starts) or self._starts[index + 1] >= stop
        return reaches and self._labels[index] == label
