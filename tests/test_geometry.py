from hypothesis import given, settings
from hypothesis import strategies as st

from codegen.ir.geometry import Axis, Tile, Window
from tests.support.strategies import between

many = settings(max_examples=300)


@st.composite
def axes(draw):
    kernel, stride, dilation = draw(between(1, 5)), draw(between(1, 4)), draw(between(1, 3))
    if draw(st.booleans()):
        return Axis.same(draw(between(1, 20)), kernel, stride, dilation)
    return Axis((kernel - 1) * dilation + draw(between(1, 20)), kernel, stride, dilation)


def positions(axis, output):
    return [output * axis.stride - axis.before + k * axis.dilation for k in range(axis.kernel)]


@many
@given(axes(), st.data())
def test_a_span_covers_its_windows_exactly(axis, data):
    first = data.draw(between(0, axis.outputs - 1))
    outputs = range(first, data.draw(between(first + 1, axis.outputs)))
    touched = [position for output in outputs for position in positions(axis, output)]
    inputs, before, after = axis.span(outputs)
    assert (inputs.start - before, inputs.stop + after) == (min(touched), max(touched) + 1)
    assert 0 <= inputs.start < inputs.stop <= axis.size
    assert before == 0 or inputs.start == 0
    assert after == 0 or inputs.stop == axis.size


@many
@given(axes())
def test_taps_pair_each_output_with_its_real_inputs(axis):
    found = {
        (tap, output, position)
        for tap, outputs, inputs in axis.taps()
        for output, position in zip(range(99)[outputs], range(99)[inputs], strict=True)
    }
    assert found == {
        (tap, output, position)
        for output in range(axis.outputs)
        for tap, position in enumerate(positions(axis, output))
        if 0 <= position < axis.size
    }


def test_same_padding_puts_the_odd_pixel_last():
    axis = Axis.same(96, 3, 2, 1)
    assert (axis.before, axis.after, axis.outputs) == (0, 1, 48)


def test_a_grouped_slice_reads_only_its_groups():
    window = Window(1, Axis(4), Axis(5), in_channels=6, out_channels=12, groups=3)
    (source,) = window.cut(Tile(range(1), range(1, 3), range(5), range(4, 12))).inputs
    assert (source.origin, source.rows, source.channels, source.pixel_stride) == (32, 2, 4, 6)
