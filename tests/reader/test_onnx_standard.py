"""ONNX's own node tests, with every input after the first made a constant.

The first is fixed too where the operator needs that, as a window does for its size.
"""

import re
import warnings

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from codegen.frontend.onnx import control, walk
from codegen.frontend.onnx.walk import kind_of
from codegen.support.errors import Refusal
from tests.support.corpus import ROOT
from tests.support.onnx_nets import analysed, assert_close, reference_outputs

_OUR_TYPES = re.compile(r"bool|float32|u?int(8|16|32|64)")
# The standard defines the window functions by other operators.
_KINDS = {*walk.LOWERINGS, *control.LOWERINGS, "BlackmanWindow", "HammingWindow", "HannWindow"}
_MANUAL = ROOT / "docs/onnx.md"
# The cases that pass, of those that this version of onnx has.
_LIST, _LISTED_VERSION = ROOT / "tests/reader/onnx_standard_cases.txt", "1.24."


def _arrays(values):
    """None unless each is a tensor of one of our types."""
    arrays = [numpy_helper.to_array(v) if isinstance(v, onnx.TensorProto) else v for v in values]
    are_ours = all(hasattr(a, "dtype") and _OUR_TYPES.fullmatch(a.dtype.name) for a in arrays)
    return list(map(np.asarray, arrays)) if are_ours else None


def _passes(case, inputs, outputs, path):
    """False if it is refused. A wrong result fails."""
    model = onnx.ModelProto.FromString(case.model.SerializeToString())
    for end, values in list(zip(model.graph.input, inputs, strict=True))[1:]:
        model.graph.initializer.append(numpy_helper.from_array(values, end.name))
    path.write_bytes(model.SerializeToString())
    try:
        analysis = analysed(path)
    except Refusal:
        return False
    if any("must be known at build time" in obstacle.cause for obstacle in analysis.obstacles):
        analysis = analysed(path, fixed_inputs={"input_0": inputs[0].ravel().tolist()})
    if not analysis.obstacles:
        case_inputs = inputs[: len(analysis.source.inputs)]
        # One case states its results to four digits.
        share = case.rtol if "last_window_starts_on_pad" in case.name else 1e-4
        for ours, theirs in zip(reference_outputs(analysis, case_inputs), outputs, strict=True):
            assert_close([ours], [theirs], share * (theirs.dtype.kind == "f"))
    return not analysis.obstacles


@pytest.mark.slow
def test_none_is_wrong_and_those_listed_pass(tmp_path):
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings(action="ignore"):
        cases = collect_testcases()
    results = {}
    for case in (case for case in cases if "_expanded" not in case.name):
        inputs, outputs = map(_arrays, case.data_sets[0])
        if inputs is not None and outputs is not None:
            passes = _passes(case, inputs, outputs, tmp_path / f"{case.name}.onnx")
            if all(kind_of(node) in _KINDS for node in case.model.graph.node):
                results[case.name.removeprefix("test_")] = passes
    print(f"{sum(results.values())} of {len(results)} pass, with onnx {onnx.__version__}")
    passing = {name for name, passes in results.items() if passes}
    listed = set(_LIST.read_text().split())
    if onnx.__version__.startswith(_LISTED_VERSION):
        assert passing == listed
        assert f"{len(listed)} of the {len(results)} " in " ".join(_MANUAL.read_text().split())
    else:
        # Other versions of onnx add cases and drop some.
        assert passing >= listed & set(results)
        assert len(passing & listed) > 500


def test_the_manual_lists_every_operator():
    listed = set(re.findall(r"\w+", _MANUAL.read_text()))
    assert {kind.rpartition(".")[2] for kind in _KINDS if " " not in kind} - listed == set()
