"""Espressif's targets: their memories, their tools, and the examples in their packages."""

import os
from importlib.resources import files
from pathlib import Path

import pytest

from codegen.harness.run import tools
from codegen.target import load_target
from tests.support import layers
from tests.support.builder import model
from tests.support.commands import lite2c, shell
from tests.support.compiling import need, need_tools, strict_target
from tests.support.layers import int8

_LIBC = files("codegen.targets") / "boards/xtensa/libc"
# What the examples need of ESP-IDF, of Arduino's core and of a C library.
_HEADERS = {
    "esp_timer.h": "static inline long long esp_timer_get_time(void) { return 0; }\n",
    "stdio.h": "int printf(const char *format, ...);\n",
    "Arduino.h": """extern "C" {
#include <string.h>
}
extern struct Port { void begin(long), println(float), println(const char *); } Serial;
void delay(int);
""",
}
_PROJECT_CMAKE = """
macro(idf_component_register)
  cmake_parse_arguments(ARG "" "" "SRCS;INCLUDE_DIRS" ${ARGN})
  target_sources(app PRIVATE ${ARG_SRCS})
  target_include_directories(app PRIVATE ${ARG_INCLUDE_DIRS})
endmacro()
macro(project name)
  _project(${name} C)
  add_executable(app $ENV{IDF_PATH}/start.c)
  target_include_directories(app PRIVATE $ENV{IDF_PATH})
  add_subdirectory(${EXTRA_COMPONENT_DIRS} component)
  add_subdirectory(main)
endmacro()
"""


def write(texts):
    for name, text in texts.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


@pytest.mark.parametrize("target", ["esp32", "esp32s3"])
def test_psram_exists_only_once_it_has_a_size(target):
    Path("wide.tflite").write_bytes(model(layers.softmax(int8(1, 400_000))))
    assert "--memory" in lite2c(f"compile wide.tflite --target {target} -o out", 2).stderr
    lite2c(f"compile wide.tflite --target {target} -o out --memory psram=2MiB --package esp-idf")
    assert 'section(".ext_ram.bss")' in "".join(
        path.read_text() for path in Path("out").glob("*.[ch]")
    )
    settings = Path("out/examples/wide_idf/sdkconfig.defaults").read_text()
    assert f'TARGET="{target}"' in settings and "CONFIG_SPIRAM=y" in settings


def test_a_stored_file_keeps_its_own_psram_and_its_own_compiler():
    text = 'extends = "esp32"\ntoolchain.compiler = "clang"\nmemories.psram.role = "slow"'
    Path("board.toml").write_text(text)
    board = load_target("board.toml")
    assert (board.backends, board.emulator, board.toolchain.xtensa) == ((), None, None)
    assert (board.slow["psram"].size, board.slow["psram"].section) == (None, ".psram")


def test_a_missing_tool_is_named_with_its_package():
    need("clang-22")
    Path("board.toml").write_text('extends = "esp32s3"\ntoolchain.xtensa.linker = "no-such-ld"')
    message = lite2c("verify net.tflite --target board.toml", 2).stderr
    assert "no-such-ld" in message and "binutils-xtensa-lx106" in " ".join(message.split())


@pytest.mark.slow
def test_the_idf_example_is_a_project_that_finds_its_component():
    """Under a stand-in for ESP-IDF's build system. The C for the ESP32-C3 also runs on a PC."""
    need("cmake")
    lite2c("compile net.tflite -o out --target esp32c3 --package esp-idf --self-test")
    start = "void app_main(void);\nint main(void) { app_main(); }\n"
    write({"idf/tools/cmake/project.cmake": _PROJECT_CMAKE, "idf/start.c": start})
    write({"idf/esp_timer.h": _HEADERS["esp_timer.h"]})
    environment = {**os.environ, "IDF_PATH": str(Path("idf").resolve())}
    shell("cmake", "-S", "out/examples/net_idf", "-B", "build", env=environment)
    shell("cmake", "--build", "build")
    assert shell("build/app").startswith("The self-test passed.\nThe run returned 0")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("target", "options"),
    [
        ("esp32", "--self-test --arena caller"),
        ("esp32s3", "--arena instance --input-rows --weights separate"),
    ],
)
def test_both_examples_compile_for_xtensa(target, options):
    need_tools(target)
    lite2c(
        f"compile net.tflite -o out --target {target} --package esp-idf --package arduino {options}"
    )
    write({f"include/{name}": text for name, text in _HEADERS.items()})
    board, flags = strict_target(target), ["-Iout", "-isysteminclude", f"-isystem{_LIBC}"]
    sketch = ["-xc++", "-std=c++11", "-includeArduino.h", "out/examples/net_run/net_run.ino"]
    sources = [
        *Path("out").glob("*.c"),
        *Path("out").glob("*/*.c"),
        "out/examples/net_idf/main/main.c",
    ]
    for arguments in (sketch, *([str(source)] for source in sources)):
        tools.run_compiler(board, [*flags, "-c", *arguments, "-o", "made.o"], Path())
        assert Path("made.o").stat().st_size
