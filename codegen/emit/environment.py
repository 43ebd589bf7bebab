"""The Jinja environment."""

import math
import operator
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any

import jinja2

from codegen.emit import control_flow, nests, syntax
from codegen.emit.nests import indexing
from codegen.ir import DType, expressions, format_shape
from codegen.kernels.assembly.listing import counted
from codegen.kernels.nests import contracts
from codegen.kernels.protocol import TemplateText
from codegen.kernels.requantise.epilogue import MAX_SHIFT


@cache
def environment() -> jinja2.Environment:
    root = Path(str(files("codegen.templates")))
    env = jinja2.Environment(
        # A back end's templates are known by its own folder's name.
        loader=jinja2.FileSystemLoader([root, root / "isa", root / "vendor"]),
        auto_reload=False,
        # Most templates are rendered once or twice.
        optimized=False,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    env.filters.update(
        as_size=syntax.as_size,
        asm=syntax.asm_strings,
        braced=lambda items: "{" + ", ".join(map(str, items)) + "}",
        bracketed=expressions.bracketed,
        c_string=syntax.c_string,
        c_type=syntax.c_type,
        cast=expressions.cast,
        comment=syntax.comment,
        comment_text=syntax.comment_text,
        expr=expressions.expr,
        counted=counted,
        initialiser=syntax.initialiser,
        literal=syntax.literal,
        memory_name=syntax.memory_name,
        packed_asm=syntax.packed_asm_strings,
        product=math.prod,
        reindented=syntax.reindented,
        scalars_in=lambda dtype: dtype.size // dtype.scalar.size,
        shape=format_shape,
        # Jinja has no operators for shifts.
        shifted_left=operator.lshift,
        shifted_right=operator.rshift,
        wrapped=syntax.wrapped,
        in_bytes=lambda value: syntax.repeated(value, 8),
        in_halves=lambda value: syntax.repeated(value, 16),
        word=lambda value: value & 0xFFFFFFFF,
    )
    env.globals.update(
        DType=DType,
        MAX_SHIFT=MAX_SHIFT,
        address=indexing.address,
        all_of=expressions.all_of,
        branch=indexing.branch,
        choose=expressions.choose,
        compare=expressions.compare,
        contracts=contracts,
        declare=indexing.declare,
        expr=expressions.expr,
        flat_index=control_flow.flat_index,
        index=control_flow.index,
        invoke=expressions.invoke,
        is_within=indexing.is_within,
        local=indexing.local,
        maximum=expressions.maximum,
        minimum=expressions.minimum,
        nested=control_flow.nested,
        offset_of=control_flow.offset_of,
        nests=nests,
        repeat=control_flow.repeat,
        when=control_flow.when,
    )
    return env


def render(template: str, /, **context: Any) -> str:
    load = (
        environment().from_string
        if isinstance(template, TemplateText)
        else environment().get_template
    )
    return load(template).render(context)
