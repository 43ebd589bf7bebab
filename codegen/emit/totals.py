"""How a pool or a reduction takes in each value, and what it makes of the total."""

from codegen.emit.arithmetic import Arithmetic
from codegen.emit.syntax import c_type, literal
from codegen.ir import DType, Rounding
from codegen.ir.expressions import Operand, Text, Value, bracketed, cast, choose, expr
from codegen.ops.arithmetic.activation import Clamp
from codegen.ops.arithmetic.fixed_point import Multiplier
from codegen.ops.moving.rows import TotalAttributes

_LARGEST = ("MAX_POOL_2D", "REDUCE_MAX", "ARG_MAX")
_SMALLEST = ("REDUCE_MIN", "ARG_MIN")
_LOWEST_FLOAT = "-3.4028235e+38f"


class Total:
    """The C variable in which one output builds up, and the statements that work on it."""

    def __init__(self, compute: Arithmetic) -> None:
        self._compute, op = compute, compute.op
        self._source = op.input(0)
        if isinstance(op.attributes, TotalAttributes):
            op = op.attributes.whole
        self._kind = op.kind
        dtype = self._source.dtype
        self._is_float = dtype is DType.FLOAT32
        self.compares = op.kind in (*_LARGEST, *_SMALLEST)
        # The operator by which a better value compares with the best so far.
        self.beats = ">" if op.kind in _LARGEST else "<"
        self._keeps_nan = self._is_float and getattr(op.attributes, "keeps_nan", False)
        self.name = "best" if self.compares else "product" if op.kind == "REDUCE_PROD" else "sum"
        if self.compares or not dtype.is_integer or dtype is DType.BOOL:
            self._wraps, self.type = False, c_type(dtype)
        elif self._source.is_quantised:
            self._wraps, self.type = False, "int32_t"
        else:
            # Plain integers wrap, which C defines only for unsigned types.
            self._wraps, self.type = True, f"u{c_type(dtype)}"

    @property
    def start(self) -> str:
        """Its value before it has taken any."""
        dtype, is_largest = self._source.dtype, self._kind in _LARGEST
        if not self.compares:
            return literal(int(self._kind in ("REDUCE_PROD", "REDUCE_ALL")), dtype)
        if not self._is_float:
            low, high = dtype.limits
            return literal(low if is_largest else high, dtype)
        if self._kind == "MAX_POOL_2D":
            return _LOWEST_FLOAT
        if self._keeps_nan:
            return "-INFINITY" if is_largest else "INFINITY"
        return "NAN"

    def take(self, value: str) -> str:
        """The statement that takes in one value."""
        if self.compares:
            wins = f"{value} {self.beats} best"
            # Only a NaN differs from itself. It either wins for good, or gives way to any value.
            if self._keeps_nan:
                wins += f" || {value} != {value}"
            elif self.start == "NAN":
                wins += " || best != best"
            return f"if ({wins}) {{\nbest = {value};\n}}"
        if self._source.dtype is DType.BOOL:
            return f"sum = sum {'&&' if self._kind == 'REDUCE_ALL' else '||'} {value};"
        if self._kind == "L2_POOL_2D":
            return f"sum += {value} * {value};"
        symbol = "*=" if self._kind == "REDUCE_PROD" else "+="
        return f"{self.name} {symbol} {cast(value, self.type) if self._wraps else value};"

    def store(
        self,
        target: str,
        count: Operand,
        multiplier: Multiplier | None,
        clamp: Clamp,
        common_count: int,
    ) -> str:
        """The statements that give `target` the result for `count` values.

        Only a pool has a `clamp`. One with a `multiplier` first brings each window's sum to that of
        `common_count` values, so that one multiplier serves windows of every size.
        """
        if self._kind.endswith("POOL_2D"):
            total, result = self._of_pool(expr(count), multiplier, clamp, common_count)
        else:
            total, result = self._of_reduction(expr(count), multiplier)
        update = "" if total == Text(self.name) else f"{self.name} = {total};\n"
        return f"{update}{target} = {result};"

    def _of_pool(
        self, count: Value, multiplier: Multiplier | None, clamp: Clamp, common_count: int
    ) -> tuple[Value, Value]:
        """The total's last value, and the result in terms of that."""
        compute, total, zero = self._compute, Text(self.name), self._source.zero_point
        if self.compares:
            return total, compute.activated(total, clamp)
        if self._is_float:
            mean = _float_mean(count)
            result = f"sqrtf({mean})" if self._kind == "L2_POOL_2D" else mean
            return total, compute.activated(result, clamp)
        centred, stored = total - count * zero, c_type(self._source.dtype)
        if multiplier:
            scaled = compute.requantised(total, multiplier)
            return centred * (common_count // count), compute.quantised(scaled, *clamp)  # type: ignore[arg-type]
        if compute.op.rounding is Rounding.ONNX:
            even = compute.call("divide_to_even", centred, count)
            return even, compute.activated(cast(total + zero, stored), clamp)
        # C's division truncates, so half the count away from zero makes it round.
        half = choose("sum > 0", count // 2, -(count // 2))
        return total + half, compute.activated(cast(total // count, stored), clamp)

    def _of_reduction(self, count: Value, multiplier: Multiplier | None) -> tuple[Value, Value]:
        """As `_of_pool`."""
        compute, total, source = self._compute, Text(self.name), self._source
        if multiplier:
            scaled = compute.requantised(total - count * source.zero_point, multiplier)
            return scaled, compute.quantised(total, *source.dtype.limits)
        if self._kind == "MEAN":
            return total, Text(_float_mean(count))
        return total, cast(total, c_type(source.dtype)) if self._wraps else total


def _float_mean(count: Value) -> str:
    if isinstance(count, int):
        return "sum" if count == 1 else f"sum / {literal(count, DType.FLOAT32)}"
    return f"sum / (float){bracketed(count)}"
