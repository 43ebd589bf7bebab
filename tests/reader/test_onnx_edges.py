"""The standard's values at the edges: NaN, the ends of a type's range, and unusual padding."""

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

from codegen.emit.build import build
from codegen.harness.verify.layers import verify
from tests.support.compiling import faults, need_tools
from tests.support.onnx_nets import Net, analysed, reference_outputs

NAN, INF = np.nan, np.inf


class _Cases:
    """One model with an input and an output for each case, so that it is compiled once."""

    def __init__(self):
        self.net, self.inputs, self.outputs, self.expected = Net(), [], [], []

    def given(self, values, dtype="float32"):
        self.inputs.append(np.array(values, dtype))
        return self.net.input(*self.inputs[-1].shape, dtype=dtype)

    def expect(self, output, values):
        self.outputs.append(output)
        self.expected.append(values)

    def checked(self, folder, target="host"):
        analysis = analysed(self.net.save(folder, *self.outputs), target)
        results = reference_outputs(analysis, self.inputs)
        for name, ours, expected in zip(self.outputs, results, self.expected, strict=True):
            share = 1e-5 * (ours.dtype.kind == "f")
            np.testing.assert_allclose(ours.ravel(), np.ravel(expected), share, err_msg=name)
        return analysis


def nan_stays(cases):
    net, given = cases.net, cases.given
    left, right = given([NAN, 1, 2, NAN]), given([1, NAN, 3, NAN])
    cases.expect(net.Max(left, right), [NAN, NAN, 3, NAN])
    cases.expect(net.Min(left, right), [NAN, NAN, 2, NAN])
    cases.expect(net.Max(1.5, left, 0.0), [NAN, 1.5, 2, NAN])
    cases.expect(net.Min(NAN, left), [NAN] * 4)
    cases.expect(net.Clip(left, 1.25, 1.5), [NAN, 1.25, 1.5, NAN])
    cases.expect(net.Clip(left, 0.0, 6.0), [NAN, 1, 2, NAN])
    cases.expect(net.Relu(left), [NAN, 1, 2, NAN])
    cases.expect(net.Relu(net.Add(left, right)), [NAN, NAN, 5, NAN])
    rows = given([[[NAN, 1, 2], [1, NAN, 2], [1, 2, NAN], [1, 3, 2], [-INF] * 3, [INF] * 3]])
    cases.expect(net.ReduceMax(rows, [2]), [NAN, NAN, NAN, 3, -INF, INF])
    cases.expect(net.ReduceMin(rows, [2], keepdims=0), [NAN, NAN, NAN, 1, -INF, INF])
    cases.expect(net.GlobalMaxPool(rows), [NAN, NAN, NAN, 3, -INF, INF])


def clip_takes_each_bound_by_its_sign(cases):
    source = cases.given([-2, 0.5, 9])
    for low, high in ((0.0, -INF), (INF, 6.0), (0.0, INF), (-INF, 0.0), (1.0, -1.0), (0.0, NAN)):
        expected = np.minimum(np.maximum([-2, 0.5, 9], low), high)
        cases.expect(cases.net.Clip(source, low, high), expected)


def remainders_take_the_lowest_integer(cases):
    for dtype in ("int8", "int16", "int32"):
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        values = np.array([low, low + 1, -3, -1, 1, 3, high])
        left, right = cases.given(values[:, None], dtype), cases.given(values, dtype)
        cases.expect(cases.net.Mod(left, right, fmod=1), np.fmod(values[:, None], values))
        cases.expect(cases.net.Mod(left, right), np.mod(values[:, None], values))
    cases.expect(cases.net.Mod([-(2**63)], [3], fmod=1), [-2])
    cases.expect(cases.net.Mod(np.uint64([2**64 - 1]), np.uint64([10])), [5])


def hyperbolics_reach_the_largest_float(cases):
    values = np.float32([-89.4, -20, -1e-9, 0, 0.3, 88, 89])
    source = cases.given([*values, 90, -INF, NAN])
    cases.expect(cases.net.Sinh(source), [*np.sinh(values.astype(float)), INF, -INF, NAN])
    cases.expect(cases.net.Cosh(source), [*np.cosh(values.astype(float)), INF, INF, NAN])


def angles_reach_the_ends_of_their_ranges(cases):
    values = np.float32([-1, -0.9999999, -0.5, 0, 1e-9, 0.7, 0.9999999, 1])
    source, exact = cases.given([*values, -3, INF, NAN]), values.astype(float)
    cases.expect(cases.net.Asin(source), [*np.arcsin(exact), NAN, NAN, NAN])
    cases.expect(cases.net.Acos(source), [*np.arccos(exact), NAN, NAN, NAN])
    cases.expect(cases.net.Atan(source), np.arctan([*exact, -3, INF, NAN]))


def a_window_may_cover_only_padding(cases):
    source, own = cases.given([[[1, 2]]]), {"kernel_shape": [2], "dilations": [3], "pads": [1, 2]}
    cases.expect(cases.net.AveragePool(source, **own), [0, 1])
    cases.expect(cases.net.AveragePool(source, count_include_pad=1, **own), [0, 0.5])
    cases.expect(cases.net.MaxPool(source, **own), [np.finfo(np.float32).min, 1])


def same_padding_counts_the_dilation(cases):
    source, own = cases.given([[[1, 2, 3, 4, 5, 6]]]), {"kernel_shape": [2], "dilations": [3]}
    cases.expect(cases.net.MaxPool(source, auto_pad="SAME_UPPER", **own), [3, 4, 5, 6, 4, 5])
    cases.expect(cases.net.MaxPool(source, auto_pad="SAME_LOWER", **own), [2, 3, 4, 5, 6, 4])


def a_resize_uses_its_scale_where_the_size_stays(cases):
    source = cases.given([[[[0, 1, 2, 3, 4]]]])
    result = cases.net.Resize(source, "", np.float32([1, 1, 1, 1.1]), mode="linear")
    cases.expect(result, np.maximum((np.arange(5) + 0.5) / 1.1 - 0.5, 0))


FAMILIES = [
    nan_stays,
    clip_takes_each_bound_by_its_sign,
    remainders_take_the_lowest_integer,
    hyperbolics_reach_the_largest_float,
    angles_reach_the_ends_of_their_ranges,
    a_window_may_cover_only_padding,
    same_padding_counts_the_dilation,
    a_resize_uses_its_scale_where_the_size_stays,
]


@pytest.mark.parametrize("family", FAMILIES)
def test_the_reference_gives_the_standards_values(family, tmp_path):
    family(cases := _Cases())
    cases.checked(tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("target", ["host", "cortex-m4", "cortex-m55"])
def test_the_c_gives_them_too(target, tmp_path):
    need_tools(target)
    cases = _Cases()
    for family in FAMILIES:
        family(cases)
    assert faults(verify(build(cases.checked(tmp_path, target)), {"edges": cases.inputs})) == []


@pytest.mark.parametrize("kind", ["Conv", "ConvTranspose"])
@pytest.mark.parametrize("mode", ["SAME_UPPER", "SAME_LOWER"])
def test_same_padding_with_a_stride_past_the_kernel_is_onnxs_own(kind, mode, tmp_path):
    cases = _Cases()
    net, source = cases.net, cases.given(cases.net.weights(1, 2, 4, 3))
    for strides in ([2, 3], [4, 5], [3, 1]):
        weights, bias = net.weights(2, 2, 1, 2), net.weights(2)
        cases.outputs += [getattr(net, kind)(source, weights, bias, strides=strides, auto_pad=mode)]
    evaluator = ReferenceEvaluator(net.model(*cases.outputs))
    cases.expected = evaluator.run(None, {source: cases.inputs[0]})
    cases.checked(tmp_path)
