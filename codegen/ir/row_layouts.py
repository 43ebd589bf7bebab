"""Layouts of layers that are cut into whole rows and no further. See `geometry.Layout`."""

from dataclasses import dataclass

from codegen.ir.geometry import Axis, Cut, Region, Tile


@dataclass(frozen=True)
class _ByRows:
    rows: int
    output_width: int

    @property
    def whole(self) -> Tile:
        return Tile(range(1), range(self.rows), range(1), range(self.output_width))

    @property
    def channel_group(self) -> int:
        return self.output_width

    @property
    def skips_rows(self) -> bool:
        return False


@dataclass(frozen=True)
class Rowwise(_ByRows):
    """A layer whose output rows each need the same row of its inputs, whole."""

    # For each input, its elements in a row and whether every row reads the same ones.
    inputs: tuple[tuple[int, bool], ...]

    @classmethod
    def uniform(cls, rows: int, width: int = 1) -> "Rowwise":
        """One input, with the output's shape."""
        return cls(rows, width, ((width, False),))

    def cut(self, tile: Tile) -> Cut:
        inputs = tuple(_rows(range(1) if same else tile.rows, width) for width, same in self.inputs)
        return Cut(inputs, _rows(tile.rows, self.output_width), {"rows": len(tile.rows)})


@dataclass(frozen=True)
class Padded(_ByRows):
    """A layer that adds rows above and below. A slice of those alone reads nothing."""

    axis: Axis
    input_width: int

    def cut(self, tile: Tile) -> Cut:
        before, size = self.axis.before, self.axis.size
        first, stop = (min(max(y - before, 0), size) for y in (tile.rows.start, tile.rows.stop))
        arguments = {
            "rows": len(tile.rows),
            "in_rows": stop - first,
            "pad_top": first + before - tile.rows.start if first < stop else 0,
        }
        source = _rows(range(first, stop), self.input_width)
        return Cut((source,), _rows(tile.rows, self.output_width), arguments)


@dataclass(frozen=True)
class Strided(_ByRows):
    """A layer whose output rows each come from `extent` elements of each plane of its input."""

    # Of the first row's elements, and from each row's to the next's.
    origin: int
    step: int
    extent: int
    planes: int
    plane_stride: int

    @property
    def skips_rows(self) -> bool:
        return self.step > self.extent

    def cut(self, tile: Tile) -> Cut:
        origin = self.origin + tile.rows.start * self.step
        length = (len(tile.rows) - 1) * self.step + self.extent
        source = Region(origin, self.planes, 1, length, self.plane_stride, length)
        return Cut((source,), _rows(tile.rows, self.output_width), {"rows": len(tile.rows)})


@dataclass(frozen=True)
class Resampled(_ByRows):
    """A layer that lists the elements of its input that each row needs. They never go backwards."""

    starts: tuple[int, ...]
    stops: tuple[int, ...]

    def cut(self, tile: Tile) -> Cut:
        source = Region.flat(range(self.starts[tile.rows.start], self.stops[tile.rows[-1]]))
        return Cut((source,), _rows(tile.rows, self.output_width), {"rows": len(tile.rows)})


@dataclass(frozen=True)
class Totals(_ByRows):
    """A layer that is sliced by the rows of its input, in order. The last slice has the output."""

    input_width: int

    def cut(self, tile: Tile) -> Cut:
        first, last = int(tile.rows.start == 0), int(tile.rows.stop == self.rows)
        arguments = {"rows": len(tile.rows), "first": first, "last": last}
        source = _rows(tile.rows, self.input_width)
        return Cut((source,), _rows(range(last), self.output_width), arguments)


def _rows(rows: range, width: int) -> Region:
    return Region(rows.start * width, len(rows), 1, width, width, width)
