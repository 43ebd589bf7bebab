"""Short cuts from a test model to its analysis, its C and its results."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from codegen.driver.pipeline import analyse
from codegen.emit.build import build
from codegen.frontend.tflite import parse_model
from codegen.harness.run.executors import run_model
from codegen.harness.run.tools import runs_here
from codegen.harness.run.vendor import installed
from codegen.harness.run.workspace import workspace
from codegen.harness.verify.compare import difference
from codegen.harness.verify.layers import verify
from codegen.harness.verify.stimuli import stimuli
from codegen.harness.verify.taps import Taps
from codegen.ir import Rounding
from codegen.kernels.registry import builtin_backends
from codegen.ops.interpreter import Interpreter
from codegen.target import load_target
from codegen.target.options import Options
from tests.support.oracles import oracle_tensors

STRICT_FLAGS = ("-Wall", "-Wextra", "-Wconversion", "-Wshadow", "-pedantic", "-Werror")

TARGETS = ("host", "cortex-m4")
CORES = ("cortex-m4", "cortex-m55", "cortex-m0plus", "rv32imc", "cortex-m7", "cortex-m33")
ARC_TARGETS = ("arc-emsdp", "arc-iotdk", "arc-himax", "arc-vpx")
ARC_WITH_DMA = str(Path(__file__).with_name("arc-dma.toml"))
ACL_IN_NCHW = str(Path(__file__).with_name("acl-nchw.toml"))
M4_WITH_TCM = str(Path(__file__).with_name("cortex-m4-tcm.toml"))


def xyz(*sizes):
    return dict(zip("xyz", map(str, sizes), strict=True))


SMALL_BANKS = xyz("8KiB", "8KiB", "4KiB")


def need(*programs):
    for program in programs:
        if shutil.which(program) is None:
            pytest.skip(f"needs {program}, which is not installed")


def need_tools(name):
    target = load_target(name)
    need(*target.toolchain.other_programs)
    for backend in target.backends:
        if builtin_backends(target)[backend].builds_graphs and not installed(backend).is_dir():
            pytest.skip(f"needs {backend}, which `make vendor-libs` installs")
    need(target.toolchain.compiler, *([target.emulator.program] if target.emulator else []))
    if not runs_here(target):
        pytest.skip(f"needs a processor with {' and '.join(target.toolchain.cpu_features)}")


def strict_target(name, flags=(), memory=None):
    """Every C file that the tests build must be free of warnings."""
    target = load_target(name, memory)
    changed = {"flags": (*target.toolchain.flags, *STRICT_FLAGS, *flags)}
    return target.model_copy(update={"toolchain": target.toolchain.model_copy(update=changed)})


def analysed(content, target="host", rounding="tflm", flags=(), memory=None, plugins=(), **options):
    name = options.pop("name", "net")
    graph = parse_model(content, plugins=options.pop("operators", None))
    options = Options(name, strict_target(target, flags, memory), Rounding(rounding), **options)
    return analyse(graph, options, plugins)


def built(content, target="host", tilings=None, **options):
    return build(analysed(content, target, **options), tilings)


def kernels(compiled):
    return [(step.backend, step.kernel.name) for step in compiled.plan.schedule.steps]


def faults(result):
    of_layers = (f"{layer.step.op.label}: {f}" for layer in result.layers for f in layer.faults)
    return [*of_layers, *result.faults]


def assert_verifies(content, target="host", cases=None, **options):
    need_tools(target)
    compiled = built(content, target, **options)
    result = verify(compiled, cases or stimuli(compiled.graph))
    assert faults(result) == []
    assert all(layer.compared for layer in result.layers)
    return compiled


def runs_of(content, cases, **options):
    """What the compiled C gives for each case in turn, as lists."""
    compiled = built(content, **options)
    tensors = compiled.graph.inputs
    arrays = [
        [np.array(v, t.dtype.numpy).reshape(t.shape) for v, t in zip(case, tensors, strict=True)]
        for case in cases
    ]
    return [[output.tolist() for output in run] for run in run_model(compiled, arrays)]


def outputs_of(content, *inputs, target="host", **options):
    """What the compiled C gives for one case, as lists."""
    need_tools(target)
    return runs_of(content, [inputs], target=target, **options)[0]


def layer_bytes(compiled):
    """What each layer wrote, over all the made-up inputs."""
    taps, cases = Taps(compiled.plan), list(stimuli(compiled.graph).values())
    with workspace(compiled) as space:
        program = space.link_watched("tapping", copies_late=True, trace=taps.trace)
        records = space.execute(program, cases, taps.size).completed()
    assert {record.measured.status for record in records} == {0}
    seen = [taps.observe(record.hook_data) for record in records]
    assert not any(run.trespassers for run in seen)
    ops = (step.op for step in compiled.plan.schedule.steps)
    return {op.label: b"".join(run.tensors[op.output.id].tobytes() for run in seen) for op in ops}


def differing_layers(first, second):
    ours, theirs = layer_bytes(first), layer_bytes(second)
    return [label for label in ours if ours[label] != theirs[label]]


def assert_same(actual, expected, what=""):
    """Identical if they are integers, and otherwise within 1e-4 of the largest magnitude."""
    assert actual.dtype == expected.dtype, what
    actual = actual.reshape(expected.shape) if actual.size == expected.size == 1 else actual
    assert actual.shape == expected.shape, what
    if expected.dtype.kind in "fc":
        tolerance = 1e-4 * np.abs(expected[np.isfinite(expected)]).max(initial=0)
        np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance, err_msg=what)
    else:
        np.testing.assert_array_equal(actual, expected, err_msg=what)


def assert_reference_matches(oracle, content, rounding=None, cases=None, mixed=False):
    """Compares every layer's output in the numpy reference with a TFLite runtime's."""
    analysis = analysed(content, rounding=rounding or oracle)
    assert analysis.obstacles == ()
    graph = analysis.source
    cases = cases or list(stimuli(graph).values())
    stored = {t.id for op in parse_model(content).ops for t in op.outputs}
    ops = {op.output.id: op for op in graph.ops if op.output.id in stored}
    interpreter = Interpreter(graph)
    for case, theirs in zip(cases, oracle_tensors(oracle, content, cases, ops), strict=True):
        ours = interpreter.run(case)
        for tensor, op in ops.items():
            if mixed:
                assert difference(ours[tensor], theirs[tensor], mixed).example == ""
            else:
                assert_same(ours[tensor], theirs[tensor], op.title)
