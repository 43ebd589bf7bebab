"""The operators of ai.onnx.ml, against ONNX Runtime."""

import json
from itertools import product

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import lite2c
from codegen.emit.build import build
from codegen.harness.verify.layers import verify
from tests.support.compiling import faults, need_tools
from tests.support.onnx_nets import Net, analysed, kinds, reference_outputs, runtime_outputs

_ML = {"domain": "ai.onnx.ml"}
_MODES = ("LEQ", "LT", "GTE", "GT", "EQ", "NEQ")
_TRANSFORMS = ("NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT")
_EDGES = np.array([-np.inf, -2, -1e-45, -0.0, 0.0, 1e-45, 0.1, 1, np.inf, np.nan], np.float32)


def _trees(rng, role, columns, low=-1.0, count=4, modes=_MODES, depth=3):
    """Full trees. `columns` gives the outputs that a leaf of a tree names."""
    size, branches = 2 ** (depth + 1) - 1, 2**depth - 1
    nodes = list(product(range(count), range(size)))
    weights = [(t, n, int(c)) for t, n in nodes if n >= branches for c in columns(t)]
    lists = {
        "nodes_treeids": [tree for tree, _ in nodes],
        "nodes_nodeids": [n for _, n in nodes],
        "nodes_modes": [
            f"BRANCH_{rng.choice(modes)}" if n < branches else "LEAF" for _, n in nodes
        ],
        "nodes_truenodeids": [(2 * n + 1) * (n < branches) for _, n in nodes],
        "nodes_falsenodeids": [(2 * n + 2) * (n < branches) for _, n in nodes],
        "nodes_featureids": rng.integers(3, size=len(nodes)).tolist(),
        "nodes_values": rng.choice(_EDGES, len(nodes)).tolist(),
        "nodes_missing_value_tracks_true": rng.integers(2, size=len(nodes)).tolist(),
        f"{role}_weights": (rng.uniform(low, 1, len(weights)) / count).tolist(),
    }
    names = (f"{role}_{name}" for name in ("treeids", "nodeids", "ids"))
    return {**lists, **dict(zip(names, zip(*weights, strict=True), strict=True)), **_ML}


def _check(net, folder, outputs, case, in_c=False):
    path = net.save(folder, *outputs)
    analysis = analysed(path)
    ours, theirs = reference_outputs(analysis, case), runtime_outputs(path, case)
    for name, actual, expected in zip(outputs, ours, theirs, strict=True):
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), name
        np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=2e-4, err_msg=name)
    if in_c:
        need_tools("host")
        assert faults(verify(build(analysis), {"given": case})) == []


@pytest.mark.parametrize("in_c", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_trees_of_every_mode_and_aggregate_at_zeros_infinities_and_nan(in_c, tmp_path):
    net = Net()
    x, rng, outputs = net.input(200, 3), net.rng, []
    for function in ("SUM", "AVERAGE", "MIN", "MAX"):
        for count, columns in ((1, lambda _: [0]), (6, lambda _: range(6)), (3, lambda t: [t % 2])):
            own = {"aggregate_function": function, "n_targets": count, "base_values": [0.5] * count}
            # ONNX Runtime leaves out the base value of an output that no leaf names.
            own["base_values"] = [0.0] * 3 if count == 3 else own["base_values"]
            outputs.append(net.TreeEnsembleRegressor(x, **_trees(rng, "target", columns), **own))
    deep = _trees(rng, "target", lambda _: [0], count=2, depth=9, modes=["LEQ"])
    lone_leaves = _trees(rng, "target", lambda _: [0], depth=0)
    outputs += [net.TreeEnsembleRegressor(x, **own, n_targets=1) for own in (deep, lone_leaves)]
    _check(net, tmp_path, outputs, [rng.choice(_EDGES, (200, 3))], in_c)


@pytest.mark.slow
@pytest.mark.parametrize("transform", _TRANSFORMS)
def test_trees_transform_their_scores_and_choose_labels(transform, tmp_path):
    net = Net()
    x, rng, outputs = net.input(40, 3), net.rng, []
    lows = (0.1,) if transform == "PROBIT" else (0.0, -1.0)
    for low, (classes, named), bases in product(
        lows, ((3, [0, 1, 2]), (3, [0, 2]), (2, [0]), (2, [1]), (2, [0, 1])), (0, 1, 2, 3)
    ):
        if bases > classes or 0 < bases < classes > 2 or (transform == "PROBIT" and named == [0]):
            continue
        if named == [1] and bases:
            continue
        own = _trees(rng, "class", lambda _, named=named: named, low, depth=2)
        own |= {"base_values": [0.03, 0.02, 0.01][:bases]} if bases else {}
        labels = {"classlabels_int64s": [7, 3, 5][:classes], "post_transform": transform}
        if named == [0, 1]:
            # ONNX Runtime then gives 0 or 1, whatever the labels are.
            labels["classlabels_int64s"] = [0, 1]
        outputs += net.TreeEnsembleClassifier(x, **own, **labels, outputs=2)
    for count in (1, 2):
        own = _trees(rng, "target", lambda _, count=count: range(count), 0.1, depth=2)
        outputs.append(
            net.TreeEnsembleRegressor(x, **own, n_targets=count, post_transform=transform)
        )
    _check(net, tmp_path, outputs, [rng.choice(_EDGES, (40, 3))])


def test_the_newer_ensemble_with_sets(tmp_path):
    net = Net()
    x, outputs = net.input(100, 2), []
    tensors = {
        "nodes_modes": np.uint8([6, 1, 6, 3]),
        "nodes_splits": np.float32([0, 2, 0, 1]),
        "membership_values": np.float32([1, 4, 2, np.nan, 3, np.nan]),
        "leaf_weights": np.float32([0.1, 0.2, 0.3, 0.4, 0.45]),
    }
    own = {
        **{name: numpy_helper.from_array(values) for name, values in tensors.items()},
        **{"nodes_featureids": [0, 1, 1, 0], "nodes_missing_value_tracks_true": [1, 0, 0, 1]},
        **{"nodes_trueleafs": [0, 1, 1, 1], "nodes_truenodeids": [1, 0, 2, 4]},
        **{"nodes_falseleafs": [0, 1, 1, 1], "nodes_falsenodeids": [2, 1, 3, 0]},
        **{"leaf_targetids": [0, 1, 0, 1, 1], "tree_roots": [0, 3], "n_targets": 2, **_ML},
    }
    for function, transform in ((0, 0), (1, 0), (2, 0), (3, 3)):
        outputs.append(
            net.TreeEnsemble(x, **own, aggregate_function=function, post_transform=transform)
        )
    _check(net, tmp_path, outputs, [net.rng.choice(np.float32([0, 1, 2, 3, 4, np.nan]), (100, 2))])
    # ONNX Runtime takes each of these two transforms for the other.
    others = [net.TreeEnsemble(x, **own, post_transform=number) for number in (1, 2)]
    analysis = analysed(net.save(tmp_path, outputs[1], *others))
    sums, softmax, logistic = reference_outputs(analysis, [np.ones((100, 2), np.float32)])
    np.testing.assert_allclose(softmax, np.exp(sums) / np.exp(sums[0]).sum(), rtol=1e-5)
    np.testing.assert_allclose(logistic, 1 / (1 + np.exp(-sums)), rtol=1e-5)


@pytest.mark.slow
def test_linear_models_and_support_vector_machines(tmp_path):
    net = Net()
    x, outputs = net.input(20, 3), []

    def numbers(count):
        return net.rng.uniform(-1, 1, count).tolist()

    for (rows, classes), transform in product(((1, 2), (2, 2), (3, 3)), _TRANSFORMS[:3]):
        own = {"coefficients": numbers(3 * rows), "intercepts": numbers(rows), **_ML}
        own["post_transform"], labels = transform, [7, 3, 5][:classes]
        outputs += net.LinearClassifier(x, **own, classlabels_ints=labels, outputs=2)
        outputs.append(net.LinearRegressor(x, **own, targets=rows))
    for kernel, transform in zip(
        ("LINEAR", "POLY", "RBF", "SIGMOID"), _TRANSFORMS[:4], strict=True
    ):
        shared = {"kernel_type": kernel, "kernel_params": [0.5, 0.2, 3.0], **_ML}
        for classes, has_chances in product((2, 4), (False, True)):
            pairs, count = classes * (classes - 1) // 2, 2 * classes
            own = {"support_vectors": numbers(3 * count), "rho": numbers(pairs), **shared}
            own |= {"vectors_per_class": [1, 3, 2, 2][:classes], "post_transform": transform}
            own |= {"prob_a": numbers(pairs), "prob_b": numbers(pairs)} if has_chances else {}
            own |= {"coefficients": numbers(count * (classes - 1))}
            outputs += net.SVMClassifier(
                x, **own, classlabels_ints=[7, 3, 5, 1][:classes], outputs=2
            )
        own = {"support_vectors": numbers(12), "coefficients": numbers(4), "rho": [0.1], **shared}
        outputs += [net.SVMRegressor(x, **own, n_supports=4, one_class=one) for one in (0, 1)]
    outputs.append(
        net.SVMRegressor(x, coefficients=numbers(3), rho=[0.1], kernel_params=[0.0] * 3, **_ML)
    )
    own = {"coefficients": numbers(9), "rho": [0.1], "classlabels_ints": [7, 3, 5], **_ML}
    outputs += net.SVMClassifier(x, **own, kernel_params=[0.0] * 3, outputs=2)
    _check(net, tmp_path, outputs, [net.weights(20, 3) * 2], in_c=True)


def test_scalers_imputers_and_encoders(tmp_path):
    net = Net()
    x, gaps, whole = net.input(4, 3), net.input(4, 3), net.input(4, 3, dtype="int64")
    outputs = [
        net.Scaler(whole, offset=[1.0, 2.0, 3.0], scale=[0.5, 1.0, 2.0], **_ML),
        *(net.Normalizer(x, norm=norm, **_ML) for norm in ("MAX", "L1", "L2")),
        net.Binarizer(x, threshold=1.0, **_ML),
        net.Imputer(gaps, imputed_value_floats=[7.0, 8.0, 9.0], replaced_value_float=np.nan, **_ML),
        net.Imputer(whole, imputed_value_int64s=[9], replaced_value_int64=2, **_ML),
        net.LabelEncoder(whole, keys_int64s=[3, 1], values_floats=[0.5, 2.5], **_ML),
        net.LabelEncoder(whole, keys_int64s=[2**40, -2], values_int64s=[2**50 + 1, 4], **_ML),
        net.LabelEncoder(gaps, keys_floats=[np.nan, 1.0], values_int64s=[5, 6], **_ML),
        net.OneHotEncoder(x, cats_int64s=[3, 0, 1], **_ML),
        net.OneHotEncoder(whole, cats_int64s=[3, 0, 1, 2, -2, 2**40], zeros=0, **_ML),
        net.FeatureVectorizer(x, x, inputdimensions=[2, 5], **_ML),
        net.ArrayFeatureExtractor(x, [2, 0, 1], **_ML),
        net.ArrayFeatureExtractor([5, 6, 7], net.ArgMax(x, axis=1), **_ML),
    ]
    values = np.float32([[0, 0, 0], [-1, -2, -3], [1, 1.5, 3], [2, -2, 1]])
    integers = np.array([[0, 1, 2], [3, -2, 2**40]] * 2)
    _check(net, tmp_path, outputs, [values, np.where(values < 0, np.nan, values), integers])


def _stump(net, x, threshold=0.5, **changes):
    """The first class at or below the threshold, and the third above it."""
    own = {
        **{"nodes_treeids": [0] * 3, "nodes_nodeids": [0, 1, 2], "nodes_featureids": [0] * 3},
        **{"nodes_modes": ["BRANCH_LEQ", "LEAF", "LEAF"], "nodes_truenodeids": [1, 0, 0]},
        **{"nodes_falsenodeids": [2, 0, 0], "class_treeids": [0, 0], "class_nodeids": [1, 2]},
        **{"class_ids": [0, 2], "class_weights": [1.0, 1.0], "classlabels_int64s": [0, 1, 2]},
        "nodes_values_as_tensor": numpy_helper.from_array(np.array([threshold, 0, 0])),
    }
    return net.TreeEnsembleClassifier(x, **own | changes, **_ML, outputs=2)


def test_a_double_threshold_is_compared_exactly(tmp_path):
    net = Net()
    analysis = analysed(net.save(tmp_path, _stump(net, net.input(2, 1, dtype="float64"), 0.1)[0]))
    # The float32 that is nearest to 0.1 is above it.
    nearest = np.float32(0.1)
    case = np.array([[np.nextafter(nearest, np.float32(0))], [nearest]])
    assert reference_outputs(analysis, [case])[0].tolist() == [0, 2]
    assert kinds(analysis) == ["TREES", "ARG_MAX"]


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"nodes_truenodeids": [0, 0, 0]}, "form a cycle"),
        ({"nodes_truenodeids": [9, 0, 0]}, "a node that is not there"),
        ({"nodes_featureids": [1, 0, 0]}, "tests feature 1, and its input has 1"),
        ({"class_ids": [0, 3]}, "not one of its 3"),
        ({"class_nodeids": [1]}, "do not fit together"),
    ],
)
def test_damaged_trees_are_refused(changes, cause, tmp_path):
    net = Net()
    (obstacle,) = analysed(net.save(tmp_path, *_stump(net, net.input(1, 1), **changes))).obstacles
    assert cause in obstacle.cause


@pytest.mark.slow
def test_text_labels_and_a_zip_map_through_every_command(tmp_path):
    need_tools("host")
    pytest.importorskip("onnxruntime", reason="needs the onnxruntime wheel")
    net, names = Net(), ["still", '*/ "a"\n??/', "café"]
    words = {"classlabels_int64s": None, "classlabels_strings": names}
    label, scores = _stump(net, net.input("batch", 1, dtype="float64"), **words)
    model = net.model(net.Identity(label), net.ZipMap(scores, classlabels_strings=names, **_ML))
    model.graph.output[0].type.CopyFrom(
        helper.make_tensor_type_proto(onnx.TensorProto.STRING, None)
    )
    onnx.save(model, tmp_path / "m.onnx")
    loaded = lite2c.load(tmp_path / "m.onnx")
    assert [values.tolist() for values in loaded.run([[1.0]])] == [[2], [[0, 0, 1]]]
    files = loaded.compile().files
    listed = r'_CLASS_NAMES {"still", "\052\057 \042a\042\012\077\077\057", "caf\303\251"}'
    assert files["m.h"].decode().count(listed) == 2
    assert [end["classes"] for end in json.loads(files["m.json"])["outputs"]] == [names] * 2
    assert loaded.verify(against="onnxruntime")["ok"]
    report = loaded.evaluate(
        {"x": [[0.0], [1.0], [2.0], [3.0]], "y": [names[0], *[names[2]] * 2, names[1]]}
    )
    assert (report["output"], report["accuracy"], report["classes"]) == (0, 0.75, names)


@pytest.mark.slow
@pytest.mark.parametrize("output", [0, 1])
def test_evaluate_takes_labels_that_do_not_count_from_0(output, tmp_path):
    need_tools("host")
    net, labels = Net(), {"classlabels_int64s": [-1, 5, 1]}
    label, scores = _stump(net, net.input(1, 1), **labels)
    path = net.save(tmp_path, (label, net.ZipMap(scores, **labels, **_ML))[output])
    data = {"x": [[0.0], [1.0], [2.0], [3.0]], "y": [-1, 1, 1, 5]}
    assert lite2c.evaluate(path, data)["accuracy"] == 0.75
