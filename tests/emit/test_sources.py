"""The generated files, built as a user builds them."""

import subprocess

import numpy as np
import pytest

from codegen.driver.pipeline import analyse
from codegen.emit.build import build
from codegen.emit.folder import write_files
from codegen.emit.syntax import literal
from codegen.frontend.tflite import parse_model
from codegen.target import load_target
from codegen.target.options import Options
from tests.support import layers
from tests.support.builder import Layer, Tensor, constant, model
from tests.support.compiling import STRICT_FLAGS, assert_verifies, built, need, outputs_of

NETWORK = model(*layers.small_cnn())


def write(folder, compiled):
    write_files(folder, {name: text.encode() for name, text in compiled.sources.items()})


def shell(folder, *command):
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
    return result.stdout


def run_program(folder, main, compiler=("gcc", "-std=c99")):
    shell(folder, "gcc", "-std=c99", *STRICT_FLAGS, "-c", *(p.name for p in folder.glob("*.c")))
    (folder / "main.txt").write_text(main)
    language = "c++" if compiler[0] == "g++" else "c"
    objects = [path.name for path in folder.glob("*.o")]
    shell(folder, *compiler, *objects, "-x", language, "main.txt", "-lm", "-o", "program")
    return shell(folder, "./program")


def test_the_header_describes_the_ends_and_works_from_cpp(tmp_path):
    need("g++")
    write(tmp_path, built(NETWORK))
    main = """
        #include <cstdio>
        #include "net.h"
        int main() {
            const int shape[NET_INPUT_0_RANK] = NET_INPUT_0_SHAPE;
            int8_t *input = net_input_0();
            input[NET_INPUT_0_COUNT - 1] = -NET_INPUT_0_ZERO_POINT;
            std::printf("%d %d %g %d", NET_INPUT_0_BYTES, shape[1], NET_INPUT_0_SCALE, input[359]);
            net_reset();
            return net_run() + !net_output_0();
        }
    """
    assert run_program(tmp_path, main, ["g++"]) == "360 12 0.05 7"


def test_two_models_link_into_one_program(tmp_path):
    for name in ("first", "second"):
        write(tmp_path, build(analyse(parse_model(NETWORK), Options(name, load_target("host")))))
    main = """
        #include "first.h"
        #include "second.h"
        int main(void) { return first_run() + second_run(); }
    """
    assert run_program(tmp_path, main) == ""


def test_keep_io_lets_an_output_be_fed_back(tmp_path):
    step, state = Tensor((1,)), Tensor((1,))
    total = layers.binary("ADD", step, state)
    square = layers.binary("MUL", total.output, total.output)
    cube = layers.binary("MUL", square.output, total.output)
    content = model(total, square, cube, outputs=[cube.output, total.output])
    write(tmp_path, built(content, keep_io=True))
    main = """
        #include <stdio.h>
        #include "net.h"
        int main(void) {
            *net_input_0() = 2;
            for (int i = 0; i < 3; i++) {
                net_run();
                *net_input_1() = *net_output_1();
                printf("%g ", *net_output_0());
            }
        }
    """
    assert run_program(tmp_path, main) == "8 64 216 "


@pytest.mark.parametrize(
    ("target", "flags"),
    [
        ("host", []),
        ("cortex-m4", ["--target=arm-none-eabi", "-mcpu=cortex-m4", "-isystem/usr/include/newlib"]),
    ],
)
def test_clang_accepts_it(tmp_path, target, flags):
    need("clang", *(["arm-none-eabi-gcc"] if flags else []))
    write(tmp_path, built(NETWORK, target))
    shell(
        tmp_path, "clang", "-std=c99", "-O2", *STRICT_FLAGS, *flags, "-c", "net.c", "net_weights.c"
    )
    assert (tmp_path / "net.o").stat().st_size > 0


@pytest.mark.parametrize(
    "name", ["*/ #error /*", 'a"\\\n??/', "{{ 7 * 7 }}", "größe/层", "int", "ram", "x" * 5000]
)
def test_names_from_the_model_stay_text(name):
    layer = layers.dense(layers.int8(1, 4, name=name), 2, name=name)
    sources = assert_verifies(model(layer)).sources
    assert all(text.isascii() for text in sources.values())
    assert max(map(len, sources["net.h"].splitlines())) < 200


def test_labels_that_collide_with_each_other_or_the_api():
    source = layers.int8(1, 4, 4, 4)
    names = ("conv/Conv2D", "conv_2/Conv2D", "conv/Conv2D", "conv_out/Conv2D", "input_0/Conv2D")
    network = [layers.conv(source, 4, name=n, seed=i) for i, n in enumerate(names)]
    assert len({op.label for op in assert_verifies(model(*network)).graph.ops}) == len(names)


def test_constants_survive_exactly():
    floats = np.array([np.inf, -np.inf, 1e-45, 3.4028235e38, 0.1, -16777216], np.float32)
    wide = np.array([-(2**63), 2**63 - 1, 0], np.int64)
    network = [layers.binary("MUL", Tensor((), v.dtype.name), constant(v)) for v in (floats, wide)]
    assert outputs_of(model(*network), 1, 1) == [floats.tolist(), wide.tolist()]
    assert literal(-0.0) == "-0.0f"


def test_layers_with_the_same_code_share_a_function():
    first = layers.conv(layers.int8(1, 4, 4, 4), 4)
    second = layers.conv(first.output, 4, seed=1)
    assert assert_verifies(model(first, second)).sources["net.c"].count("static void run_") == 1


def test_reset_restores_the_state(tmp_path):
    variable = Layer("VAR_HANDLE", [], Tensor((), "resource"), {"shared_name": "total"})
    total = Layer("READ_VARIABLE", [variable.output], Tensor((1,)))
    more = layers.binary("ADD", total.output, constant([2], np.float32))
    update = Layer("ASSIGN_VARIABLE", [variable.output, more.output], None)
    write(tmp_path, built(model(variable, total, more, update, outputs=[more.output])))
    main = """
        #include <stdio.h>
        #include "net.h"
        int main(void) {
            for (int i = 0; i < 4; i++) {
                if (i == 3) net_reset();
                net_run();
                printf("%g ", *net_output_0());
            }
        }
    """
    assert run_program(tmp_path, main) == "2 4 6 2 "
