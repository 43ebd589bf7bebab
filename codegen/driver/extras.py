"""What may lie beside a model's C: a self-test, the monitor, and the files of a package."""

from collections.abc import Iterator, Sequence
from itertools import chain, islice, product

import numpy as np

from codegen.driver.monitor import monitor_context
from codegen.emit.build import Build
from codegen.emit.environment import render
from codegen.harness.inputs.hops import runs_of_window
from codegen.harness.run.vendor import called_libraries
from codegen.harness.verify.compare import is_mixed, tolerance
from codegen.harness.verify.layers import modelled_tensors
from codegen.harness.verify.stimuli import stimuli
from codegen.ir import Array, Graph
from codegen.ops import operator_of, values_of
from codegen.ops.interpreter import Interpreter, operands
from codegen.support.errors import Refusal
from codegen.support.statuses import status_macros
from codegen.support.version import __version__
from codegen.target.options import Arena, Package

# Each file's path, and its template in `templates/extras`.
_PACKAGES = {
    Package.ARDUINO: {
        "library.properties": "library.properties",
        "examples/{0}_run/{0}_run.ino": "sketch.ino",
    },
    Package.PLATFORMIO: {"library.json": "library.json"},
    Package.ESP_IDF: {"CMakeLists.txt": "esp-idf.cmake", "idf_component.yml": "idf_component.yml"},
    Package.ZEPHYR: {
        "zephyr/module.yml": "module.yml",
        "zephyr/CMakeLists.txt": "zephyr.cmake",
        "zephyr/Kconfig": "Kconfig",
    },
}
# For a target that names one of Espressif's chips.
_IDF_EXAMPLE = {
    "examples/{0}_idf/CMakeLists.txt": "idf_example/project.cmake",
    "examples/{0}_idf/sdkconfig.defaults": "idf_example/sdkconfig",
    "examples/{0}_idf/main/CMakeLists.txt": "idf_example/main.cmake",
    "examples/{0}_idf/main/main.c": "idf_example/main.c",
}
_PSRAM_SECTION = ".ext_ram.bss"
_SELF_TEST = {"selftest/{0}_selftest.h": "selftest.h", "selftest/{0}_selftest.c": "selftest.c"}
_MONITOR = {
    "monitor/{0}_monitor.h": "monitor/monitor.h",
    "monitor/{0}_monitor.c": "monitor/monitor.c",
}
_MONITOR_SKETCH = {"examples/{0}_monitor/{0}_monitor.ino": "monitor/sketch.ino"}
_MONITOR_EXAMPLES = {
    Package.ARDUINO: _MONITOR_SKETCH,
    Package.PLATFORMIO: _MONITOR_SKETCH,
    Package.ESP_IDF: {"examples/{0}_monitor_esp_idf/main.c": "monitor/esp-idf.c"},
    Package.ZEPHYR: {"examples/{0}_monitor_zephyr/main.c": "monitor/zephyr.c"},
}
# Arduino and PlatformIO look for headers only at the top, and Arduino for C only there and in
# utility/. These files just include those of the self-test or the monitor.
_FORWARDED_HEADER = {"{0}_{1}.h": "forward.h"}
_FORWARDED = {
    Package.ARDUINO: {**_FORWARDED_HEADER, "utility/{0}_{1}.c": "forward.c"},
    Package.PLATFORMIO: _FORWARDED_HEADER,
}
# A softmax gives one answer to most noise, so the smooth inputs come first.
_PATTERNS = ("smooth with noise", "noise", "smooth", "faint noise", "middle")
_RUNS, _MOST_HOPS = 2, 128


def render_extras(build: Build) -> dict[str, str]:
    options = build.options
    templates = {
        path: name for package in options.packages for path, name in _PACKAGES[package].items()
    }
    # Each of these has a folder of its name, with one source and one header.
    additions = ["selftest"] * options.self_test + ["monitor"] * options.monitor
    context = {
        "additions": additions,
        "name": options.name,
        "NAME": options.name.upper(),
        "statuses": status_macros(options.name),
        "version": __version__,
        "options": options,
        "graph": build.graph,
        "borrows": options.arena is Arena.CALLER,
        "is_instance": options.arena is Arena.INSTANCE,
        "blob": build.blob,
        "sources": [name for name in build.sources if not name.endswith(".h")],
    }
    if Package.ESP_IDF in options.packages and options.target.idf_target:
        templates |= _IDF_EXAMPLE
        used = (options.target.memories.get(name) for name in build.plan.used_memories)
        context["uses_psram"] = any(own and own.section == _PSRAM_SECTION for own in used)
    if options.self_test and options.input_rows:
        raise Refusal(
            f"--self-test cannot give its inputs to a model with --input-rows, whose rows come "
            f"from your {options.name}_read_rows. Prove the port without --input-rows."
        )
    if options.self_test:
        templates |= _SELF_TEST
        context["modelled"] = modelled = _modelled_library(build)
        context["runs"] = list(_self_test_runs(build, bool(modelled)))
    if options.monitor:
        templates |= _MONITOR
        for package in options.packages:
            templates |= _MONITOR_EXAMPLES[package]
        context |= monitor_context(build)
    texts = {
        path.format(options.name): render(f"extras/{template}.j2", **context)
        for path, template in templates.items()
    }
    for package, addition in product(options.packages, additions):
        for path, template in _FORWARDED.get(package, {}).items():
            text = render(f"extras/{template}.j2", addition=addition, **context)
            texts[path.format(options.name, addition)] = text
    return texts


def _modelled_library(build: Build) -> str | None:
    """The title of the library whose own rounding a self-test must foretell, if there is one."""
    titles = {name: lib.title for name, lib in called_libraries(build).items() if lib.model}
    inexact = [step for step in build.plan.schedule.steps if step.kernel.tolerance]
    for step in (step for step in inexact if step.backend not in titles):
        raise Refusal(
            f"--self-test cannot foretell the outputs: {step.op.title} runs in {step.backend}, "
            "whose rounding is its own. Prove the port with --kernels portable."
        )
    return titles[inexact[0].backend] if inexact else None


def _self_test_runs(
    build: Build, is_modelled: bool
) -> Iterator[tuple[Sequence[Array], list[tuple[Array, float]]]]:
    """Inputs, and each expected output with its tolerance. They come from the numpy reference,
    but for the layers that our model of a library rounds.

    Under --stream, input 0 has a window's hops end to end, and the outputs are those of the last.
    """
    source, graph = build.analysis.source, build.analysis.followed
    made_up = stimuli(source)
    usable = (made_up[name] for name in _PATTERNS if _is_usable(source, made_up[name]))
    checks = [runs_of_window(build.analysis, case)[-_MOST_HOPS:] for case in islice(usable, _RUNS)]
    if not checks:
        raise Refusal("--self-test found no made-up input that the model accepts. Leave it out.")
    cases = {f"run {at}": case for at, case in enumerate(chain.from_iterable(checks))}
    rounded = iter(modelled_tensors(build, cases) if is_modelled else [{} for _ in cases])
    interpreter = Interpreter(graph)
    for runs in checks:
        for case in runs:
            values, given = interpreter.start(case), next(rounded)
            for op in graph.ops:
                values[op.output.id] = given.get(op.output.id, interpreter.evaluate(op, values))
            interpreter.finish(values)
        inputs = [np.stack([case[0] for case in runs]), *case[1:]] if runs[1:] else case
        outputs = values_of(graph.outputs, values)
        yield inputs, [(output, tolerance(output, is_mixed(source))) for output in outputs]


def _is_usable(graph: Graph, case: Sequence[Array]) -> bool:
    values = Interpreter(graph).run(case)
    fails = any(operator_of(op).fails(op, operands(op, values)) for op in graph.ops)
    return not fails and all(np.isfinite(values[tensor.id]).all() for tensor in graph.outputs)
