"""What the shared microkernels know of a vector unit: its intrinsics, its registers and its rates.

Templates know the unit as `v`, so that `v.floats.add(a, b)` prints that set's own intrinsic.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from codegen.ir import DType


@dataclass(frozen=True, eq=False)
class Lanes:
    """A vector of one type. Any other attribute is an operation, as a function of C operands."""

    dtype: DType
    count: int
    # The vector's type in C, and what the names of intrinsics call its lanes.
    type: str
    suffix: str
    # Format strings, whose fields are the operands in order, `t` for the suffix, and `dtype`.
    operations: Mapping[str, str]

    def __getattr__(self, name: str) -> Callable[..., str]:
        if name.startswith("_") or name not in self.operations:
            raise AttributeError(name)
        return partial(self.operations[name].format, t=self.suffix, dtype=self.dtype)


class Product(NamedTuple):
    """One way to add products to sums. Each lane of a sum is an output channel."""

    # The type of the values, as they lie in memory.
    values: DType
    # Consecutive values whose products one instruction adds into each lane.
    group: int
    # Values of one pixel that one load brings. If that is one group, it goes to every lane.
    per_load: int
    # For each vector of sums that one vector of weights serves: that sum's next value, as a format
    # string of `sums`, `weights`, `values`, and the place of the `group` among those values.
    additions: tuple[str, ...]
    # The cycles that each of those takes, and that pass before the same sum can take another.
    cycles: float
    latency: int = 1
    # Registers that hold a product until it is added.
    temporaries: int = 0
    # Whether the next weights are loaded while others are in use, as suits a core that issues in
    # order and has the registers.
    loads_ahead: bool = False

    @property
    def broadcasts(self) -> bool:
        return self.group == self.per_load

    def ahead(self, vectors: int) -> int:
        """The vectors of weights that are loaded ahead, by a tile with so many vectors of sums.

        They are those of whole groups, and at least the two that one instruction can load.
        """
        return max(-(-vectors // len(self.additions)), 2) * self.loads_ahead


@dataclass(frozen=True, eq=False)
class VectorUnit:
    # That of its instruction set.
    name: str
    bytes: int
    registers: int
    lanes: Mapping[DType, Lanes]
    # By the type of their values. int8 values are widened if there is none for them.
    products: Mapping[DType, Product]
    # The cycles that a load adds to a tile, and those of a simple operation on a vector.
    load_cycles: float
    cycles: float
    # Operations that requantise one vector of sums.
    rescaling: int
    # What a shift to the right is multiplied by, to be an operand of `shift_each`.
    right: int = 1

    @property
    def floats(self) -> Lanes:
        return self.lanes[DType.FLOAT32]

    @property
    def words(self) -> Lanes:
        return self.lanes[DType.INT32]

    @property
    def halves(self) -> Lanes:
        return self.lanes[DType.INT16]

    def product_for(self, dtype: DType) -> Product:
        return self.products.get(dtype, self.products[DType.INT16])

    def filter_width(self, dtype: DType) -> int:
        """The channels in a block of a depthwise filter."""
        return 8 if dtype is DType.FLOAT32 else self.halves.count
