"""A function of one byte, as the values that it gives. `passes/fuse_tables.py` makes these."""

from collections.abc import Sequence

import numpy as np

from codegen.ir import Array, Op
from codegen.ops.base import ANY, KeepsShape, Operator, Signature

TABLE = "TABLE"


class Table(KeepsShape):
    """The second input has 256 values, for all channels or for each."""

    signatures = {ANY: Signature((ANY, ANY), ANY)}
    is_internal = True

    def reference(self, op: Op, inputs: Sequence[Array]) -> Array:
        values, table = inputs
        return np.asarray(
            table[np.arange(len(table)), values.view(np.uint8).reshape(-1, len(table))]
        )


OPERATORS: dict[str, Operator] = {TABLE: Table()}
