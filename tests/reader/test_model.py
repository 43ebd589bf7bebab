import numpy as np

from codegen.frontend.tflite import parse_model
from codegen.ir.printer import format_graph
from tests.support import layers
from tests.support.builder import constant, model
from tests.support.compiling import built


def test_a_graph_prints_as_text():
    layer = layers.binary("MUL", layers.int8(2, name="x"), constant([3, 4], np.int8, scale=0.5))
    assert format_graph(parse_model(model(layer))).splitlines() == [
        "input %0: int8[2]<0.05, 0>  # 'x'",
        "%2: int8[2]<1.6, 0> = MUL(%0, const int8[2]<0.5, 0> [3, 4], activation=NONE)  # ",
        "output %2  # ''",
    ]


def test_data_stored_after_the_flatbuffer():
    network = layers.small_cnn()
    assert built(model(*network, external_data=True)).sources == built(model(*network)).sources
