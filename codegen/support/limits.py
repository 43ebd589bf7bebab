"""The largest input that lite2c accepts. `docs/models.md` states these for users."""

from codegen.support.errors import Refusal

FILE_BYTES = 256 * 2**20
SETTINGS_BYTES = 2**20
TENSOR_BYTES = 256 * 2**20
# Offsets into an arena are C ints.
MEMORY_BYTES = 2**31 - 1
RANK = 8
OPERATORS = 20_000
# Most of an ONNX file's nodes are constants, shape arithmetic and quantisation, and leave no layer.
ONNX_NODES = 100_000
SUBGRAPHS = 1000
NESTING = 16
# Of one WHILE in one run. The C then returns an error, so that bad data cannot hang a device.
TURNS = 2**16
TENSORS = 100_000
# Inputs and outputs of one operator, or of one subgraph.
OPERANDS = 4096
# Of a window's size, stride and dilation, so that their products fit a C int.
WINDOW_EXTENT = 2**15 - 1
# Calls that one image of one layer is cut into, to fit fast memory.
SLICES = 4096
# Of a batch. The planner takes each image of a layer in turn.
IMAGES = 2**14
# Of one ensemble of decision trees.
BRANCHES = 2**21
# That one NonMaxSuppression or NonZero has room for.
COUNTED_ROWS = 2**20
# Of all the constants that are computed at build time.
FOLDED_BYTES = 2**30
# The planner tries every way to share a layer's operands among them.
BANKS = 4


def check_limit(what: str, count: int, limit: int) -> None:
    if count > limit:
        raise Refusal(
            f"The model has {count:,} {what}, and lite2c's limit is {limit:,}. "
            "Make the model smaller, or split it."
        )
