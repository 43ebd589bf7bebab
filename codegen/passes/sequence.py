"""The passes, in order. A back end puts its own between `FIRST` and `LAST`."""

from collections.abc import Iterable
from typing import NamedTuple

from codegen.ir import Graph
from codegen.passes.context import Context, Pass
from codegen.passes.layout.cancel_transposes import cancel_transposes
from codegen.passes.layout.channels_last import channels_last
from codegen.passes.memory.make_views import make_views
from codegen.passes.memory.order_layers import order_layers
from codegen.passes.memory.place_assignments import place_assignments
from codegen.passes.memory.separate_outputs import separate_outputs
from codegen.passes.memory.update_in_place import update_in_place
from codegen.passes.prepare.carry_state import carry_state
from codegen.passes.prepare.integer_ends import integer_ends
from codegen.passes.rows.skip_unused_rows import skip_unused_rows
from codegen.passes.simplify.fold_constants import fold_constants
from codegen.passes.simplify.fold_dilation import fold_dilation
from codegen.passes.simplify.fold_padding import fold_padding
from codegen.passes.simplify.join_parts import join_parts
from codegen.passes.simplify.move_factors import move_factors
from codegen.passes.simplify.remove_dead_layers import remove_dead_layers
from codegen.passes.simplify.shift_histories import shift_histories
from codegen.passes.simplify.split_variables import split_variables
from codegen.passes.speed.drop_channels import drop_channels
from codegen.passes.speed.forbid_specialising import forbid_specialising
from codegen.passes.speed.fuse_power import fuse_power
from codegen.passes.speed.fuse_rounding import fuse_rounding
from codegen.passes.speed.fuse_tables import fuse_tables
from codegen.passes.speed.hoist_products import hoist_products
from codegen.passes.speed.split_transpose_convolutions import split_transpose_convolutions

# These change a model's ends, its loops or the order of its values,
# so `verify` starts from their result.
ON_SOURCE = (
    Pass(carry_state, lambda options: bool(options.state)),
    Pass(integer_ends, lambda options: options.integer_io),
    Pass(channels_last, lambda options: options.channels_last),
    Pass(cancel_transposes),
    Pass(hoist_products),
)
FIRST = (
    Pass(fold_constants),
    Pass(remove_dead_layers),
    Pass(fold_dilation),
    Pass(remove_dead_layers),
    Pass(fold_padding),
    Pass(move_factors),
    Pass(split_variables),
    Pass(shift_histories),
    Pass(fuse_power),
    Pass(remove_dead_layers),
)
FOR_SPEED = (
    Pass(split_transpose_convolutions),
    Pass(fuse_tables),
    Pass(fuse_rounding),
    Pass(remove_dead_layers),
    Pass(drop_channels, lambda options: options.specialises and not options.keep_channels),
)
# These cut layers into pieces that the user's model does not have. If they or --stream change the
# graph, `verify` follows the result, and checks its outputs against those of the user's model.
BY_ROWS = (Pass(skip_unused_rows, lambda options: not options.input_rows),)
LAST = (
    Pass(join_parts),
    Pass(separate_outputs),
    Pass(order_layers),
    Pass(make_views),
    Pass(update_in_place),
    Pass(place_assignments),
    Pass(forbid_specialising, lambda options: not options.specialises),
)


class Rewritten(NamedTuple):
    graph: Graph
    # The graph after each pass that ran, by the pass's name. Of one that ran twice, the later.
    after: dict[str, Graph]


def run_passes(passes: Iterable[Pass], context: Context) -> Rewritten:
    graph, after = context.source, {}
    for each in passes:
        if each.applies(context.options):
            graph = after[each.name] = each.run(graph, context)
    return Rewritten(graph, after)
