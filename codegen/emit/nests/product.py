"""A convolution as a GEMM, whose tiles read the input where it lies or from patches (im2col)."""

from codegen.emit.nests.tiling import PixelRun, SliceView, pixel_runs, remainders
from codegen.ir.expressions import Value, compare, expr
from codegen.ir.geometry import Window
from codegen.kernels.nests.microkernel import Movers


class Patches:
    """How one window of the input is copied to a patch, in which its values are contiguous."""

    def __init__(self, slice: SliceView, window: Window, movers: Movers) -> None:
        down, across = window.rows, window.columns
        self.length = window.taps * window.depth
        self.row_length = across.kernel * window.depth
        self.rows_are_runs = across.dilation == 1 and slice["in_pixel_stride"] == window.depth
        # If the window is evenly spaced runs of the input: their count and their stride.
        self.runs: tuple[int, Value] | None = None
        if self.rows_are_runs:
            self.runs = (down.kernel, down.dilation * slice["in_row_stride"])
        elif down.kernel == 1:
            self.runs = (across.kernel, across.dilation * slice["in_pixel_stride"])
        self.run_length = self.length // self.runs[0] if self.runs else 0
        # Whether one helper copies all the runs, and whether the tile can read them uncopied.
        is_fixed = self.runs is not None and isinstance(self.runs[1], int)
        self.is_one_copy = is_fixed and movers.takes_rows(self.run_length, self.length)
        self.can_stay = bool(self.runs) and movers.reads_runs(self.run_length, self.length)
        # Values in scratch may be stored in whole groups.
        self.padded_length = self.length + -self.length % (movers.interleave or movers.spacing)


class ProductNest:
    """The order in which a slice's pixels reach the tile.

    A panel is the pixels whose patches are gathered before any is multiplied, so that each block
    of weights serves several tiles in turn.
    """

    def __init__(
        self,
        slice: SliceView,
        window: Window,
        movers: Movers,
        pixels: int,
        panel: int,
        gathers: bool,
    ) -> None:
        self._pixels, self._interleaves = pixels, bool(movers.interleave)
        patches, rows, columns = Patches(slice, window, movers), slice["rows"], slice["columns"]
        # An image of one column is taken as one row.
        is_column = columns == 1
        self.out_stride = slice["out_row_stride" if is_column else "out_pixel_stride"]
        self.row_stride = window.rows.stride * slice["in_row_stride"]
        self.window_stride = window.columns.stride * slice["in_pixel_stride"]

        # What the tile reads if not the input, and the strides there of a pixel and of a tile.
        self.buffer, self.in_stride = "", self.row_stride if is_column else self.window_stride
        self.tile_stride = patches.padded_length * pixels
        if movers.interleave:
            self.buffer, self.in_stride = "lanes", 1
            self.tile_stride = patches.padded_length // 2 * pixels
        elif gathers:
            self.buffer, self.in_stride = "patch", patches.padded_length

        # A tile may run on into the next row only if there is no gap between rows.
        is_output_dense = slice["out_row_stride"] == columns * self.out_stride
        is_input_dense = bool(self.buffer) or self.row_stride == columns * self.in_stride
        self.joins_rows = is_column or rows == 1 or (is_output_dense and is_input_dense)
        self.total = rows * columns if self.joins_rows else columns
        self._totals = slice.each("rows", "columns") if self.joins_rows else slice.each("columns")

        # No larger than the slice's whole tiles, and so 0 if it has none.
        self.panel = min(panel, max(self._totals) // pixels * pixels)
        self.has_many_tiles = self.panel > pixels
        # If each patch is multiplied as soon as it is gathered, the C needs no count of them.
        self.is_pixel_by_pixel = self.panel == 1 or max(self._totals) == 1
        is_wide = max(slice.each("columns")) >= 2 * pixels
        self.skips_patches = patches.can_stay and is_wide and not movers.interleave

        # The pixels in the last panel. Tiles that skip their patches leave another count there.
        self._counts = [total % self.panel if self.panel else total for total in self._totals]
        if self.skips_patches and self.has_many_tiles:
            self._counts = [
                n for rest in self._counts for n in range(rest % pixels, self.panel, pixels)
            ]
        is_known = len(set(self._counts)) == 1
        self.left_over = self._counts[0] if is_known else expr("filled")

    @property
    def runs(self) -> list[PixelRun]:
        """The calls for `total` pixels that are read where they lie."""
        return pixel_runs(self.total, self._totals, self._pixels)

    @property
    def leftovers(self) -> list[PixelRun]:
        """The calls for the last panel, which is not full."""
        pixels, counts, filled = self._pixels, self._counts, self.left_over
        tiles = filled // pixels if self.has_many_tiles else 0
        rest = filled % pixels if self.has_many_tiles else filled
        runs = []
        if max(counts) >= pixels:
            runs.append(PixelRun(pixels, 0, tiles, compare(filled, ">=", pixels)))
        if rests := remainders(counts, pixels):
            # Interleaved pixels of one known count take a single tile of that size.
            size, count = (rests[0], 1) if self._interleaves and len(rests) == 1 else (1, rest)
            runs.append(PixelRun(size, tiles * pixels, count, compare(rest, ">", 0)))
        return runs
