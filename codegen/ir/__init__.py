"""The model as plain, immutable data."""

from codegen.ir.dtype import Array as Array
from codegen.ir.dtype import DType as DType
from codegen.ir.graph import Attributes as Attributes
from codegen.ir.graph import Graph as Graph
from codegen.ir.graph import Op as Op
from codegen.ir.graph import Quantization as Quantization
from codegen.ir.graph import Rounding as Rounding
from codegen.ir.graph import Shape as Shape
from codegen.ir.graph import Tensor as Tensor
from codegen.ir.graph import Variable as Variable
from codegen.ir.graph import format_shape as format_shape
