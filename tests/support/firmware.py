"""Firmware with the monitor, for this machine and for QEMU, and lines to it that go wrong."""

import os
import random
import re
import select
import socket
import subprocess
import threading
import tty
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from codegen.harness.board.protocol import FLAG, Command
from codegen.harness.run.workspace import _board_files
from codegen.target import load_target
from tests.support.commands import lite2c, shell
from tests.support.compiling import STRICT_FLAGS

# Its counter moves by TICKS at each reading, and wraps within the first run.
TICKS = 1000
_ON_A_PC = f"""
#include <stdio.h>
#include "m_monitor.h"
int m_monitor_read(void) {{ return getchar(); }}
void m_monitor_write(const void *data, size_t n) {{ fwrite(data, 1, n, stdout); fflush(stdout); }}
#ifndef CYCLES
#define CYCLES now += {TICKS}
#endif
uint32_t m_monitor_cycles(void) {{ static uint32_t now = 0u - 3 * {TICKS} / 2; return CYCLES; }}
int main(void) {{ puts("Booting \\xc0\\xdb..."); fflush(stdout); m_monitor(); return 0; }}
"""
# For each target: how to start its emulated board's UART, read a byte and write one. QEMU's Arm
# UART looks for input only once its data register has been read.
_UARTS = {
    "cortex-m4": (
        "WORD(0x40004010) = 16; WORD(0x40004008) = 3; (void)WORD(0x40004000);",
        "while (!(WORD(0x40004004) & 2)) {} return (int)WORD(0x40004000);",
        "while (WORD(0x40004004) & 1) {} WORD(0x40004000) = byte;",
    ),
    "rv32imc": (
        "",
        "while (!(BYTE(0x10000005) & 1)) {} return BYTE(0x10000000);",
        "while (!(BYTE(0x10000005) & 32)) {} BYTE(0x10000000) = byte;",
    ),
}
_ON_QEMU = """
#include "board.h"
#include "m_monitor.h"
#define WORD(address) (*(volatile uint32_t *)(address))
#define BYTE(address) (*(volatile uint8_t *)(address))
int main(void) { %s m_monitor(); return 0; }
int m_monitor_read(void) { %s }
static void put(uint8_t byte) { %s }
void m_monitor_write(const void *data, size_t n) { for (const uint8_t *p = data; n--;) put(*p++); }
uint32_t m_monitor_cycles(void) { return board_ticks(); }
"""


def _sources():
    return ["-Iout/monitor", "main.c", *Path("out").glob("*.c"), "out/monitor/m_monitor.c", "-lm"]


def pc_firmware(arguments, *flags, damage=lambda: None):
    """The command that starts it. `damage` may edit the C before it is built."""
    lite2c(f"compile {arguments} --name m --monitor -o out")
    damage()
    Path("main.c").write_text(_ON_A_PC)
    shell("gcc", "-std=c99", *STRICT_FLAGS, *flags, *_sources(), "-o", "firmware")
    return [str(Path("firmware").absolute())]


def qemu_firmware(arguments, target_name, *flags):
    lite2c(f"compile {arguments} --target {target_name} --name m --monitor -o out")
    target = load_target(target_name)
    emulator, toolchain = target.emulator, target.toolchain
    for name, content in _board_files(emulator.board).items():
        Path(name).write_bytes(content)
    Path("main.c").write_text(_ON_QEMU % _UARTS[target_name])
    Path("memory.ld").write_text(
        f"MEMORY {{ CODE (rx) : ORIGIN = {emulator.code_origin}, LENGTH = {emulator.code_size}\n"
        f"RAM (rw) : ORIGIN = {emulator.ram_origin}, LENGTH = {emulator.ram_size} }}"
    )
    board = f"-DCOUNTER_ADDRESS={emulator.counter_address}u", "-DTRAPS_UNALIGNED=0", "board.c"
    linking = "-nostartfiles", "-Temulated.ld", "-Wl,--gc-sections", "-o", "firmware"
    shell(toolchain.compiler, *toolchain.flags, *flags, *board, *_sources(), *linking)
    return [
        *(emulator.program, "-machine", emulator.machine, *emulator.options),
        *("-display", "none", "-monitor", "none", "-nic", "none", "-serial", "stdio"),
        *("-semihosting-config", "enable=on,target=native", "-kernel", "firmware"),
    ]


# What each package's example uses of its framework, on this machine's standard input and output.
_FRAMEWORKS = {
    "arduino": """
        #define F_CPU 2000000
        static struct {
            void begin(long) {}
            int available() { return 1; }
            int read() { int byte = getchar(); if (byte < 0) exit(0); return byte; }
            void write(const uint8_t *data, size_t bytes) { send(data, bytes); }
        } Serial;
        static void yield() {}
        static unsigned long micros() { return tick() / 2; }
        void setup(), loop();
        int main() { setup(); loop(); }
    """,
    "esp-idf": """
        #define CONFIG_ESP_CONSOLE_UART 1
        #define ESP_ERROR_CHECK(call)
        #define uart_read_bytes(port, to, bytes, wait) (fread(to, 1, bytes, stdin) ?: (exit(0), 0))
        #define uart_write_bytes(port, data, bytes) send(data, bytes)
        #define esp_cpu_get_cycle_count tick
        #define xTaskCreatePinnedToCore(task, name, stack, given, priority, made, core) task(given)
        void app_main(void);
        int main(void) { app_main(); }
    """,
    "zephyr": """
        #define CONFIG_MAIN_STACK_SIZE 65536
        #define DEVICE_DT_GET(node) NULL
        #define uart_poll_in(device, to) (fread(to, 1, 1, stdin) ? 0 : (exit(0), -1))
        #define uart_poll_out(device, byte) send(&byte, 1)
        #define uart_err_check(device) 0
        #define timing_init()
        #define timing_start()
        #define timing_counter_get tick
    """,
}
_UNDER_FRAMEWORKS = f"""
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
static void send(const void *data, size_t n) {{ fwrite(data, 1, n, stdout); fflush(stdout); }}
static uint32_t tick(void) {{ static uint32_t now; return now += {TICKS}; }}
"""


def example_firmware(arguments, package):
    """The package's own example of the monitor, with stand-ins for its framework."""
    lite2c(f"compile {arguments} --name m --monitor --package {package} -o out")
    (example,) = Path("out/examples").glob("m_monitor*/*")
    for header in re.findall(r'#include ["<]((?!m[._]).*)[">]', example.read_text()):
        Path(header).parent.mkdir(parents=True, exist_ok=True)
        Path(header).touch()
    Path("framework.h").write_text(_UNDER_FRAMEWORKS + _FRAMEWORKS[package])
    # Arduino finds headers only at the top of a library, and C only there and in utility/.
    folder, language = ("utility", "c++") if package == "arduino" else ("monitor", "c")
    folders = "-I.", "-Iout", f"-Iout/{folder}"
    shell("gcc", *folders, "-include", "framework.h", "-x", language, "-c", example, "-o", "main.o")
    shell("gcc", "main.o", *Path("out").glob("*.c"), f"out/{folder}/m_monitor.c", "-o", "firmware")
    return [str(Path("firmware").absolute())]


class Cable:
    """Carries bytes between the PC and a firmware's process. Subclasses spoil them."""

    def __init__(self, command):
        self._command, self._process = command, None
        # How many requests to run have gone by, repeats included.
        self.runs = 0
        self.is_pulled = False

    def to_board(self, data):
        return data

    def to_pc(self, data):
        return data

    def on_run(self):
        """Called just after the board has been given a request to run."""

    def restart(self):
        self.stop()
        pipe = subprocess.PIPE
        self._process = subprocess.Popen(self._command, stdin=pipe, stdout=pipe, bufsize=0)

    def stop(self):
        if self._process:
            with self._process as process:
                process.kill()

    def carry(self, pc, stopped):
        """Until the test ends or the PC hangs up."""
        while not (stopped.is_set() or self.is_pulled):
            board = self._process.stdout
            ready = select.select([pc, board], [], [], 0.02)[0]
            if board in ready:
                os.write(pc, self.to_pc(board.read(4096)))
            if pc in ready:
                if not (data := os.read(pc, 4096)):
                    return
                self._process.stdin.write(self.to_board(data))
                # The command follows the flag and two numbers.
                if data[0] == FLAG and data[3:4] == bytes([Command.RUN]):
                    self.runs += 1
                    self.on_run()


class NoisyCable(Cable):
    """Drops, damages and adds bytes in both directions, and turns line ends as a console does."""

    def __init__(self, command, seed, share):
        super().__init__(command)
        self._random, self._share, self.faults = random.Random(seed), share, 0

    def to_board(self, data):
        spoiled = bytearray()
        for byte in data:
            if self._random.random() < self._share:
                self.faults += 1
                other = self._random.randrange(256)
                spoiled += bytes(self._random.choice([[], [other], [byte, other], [FLAG]]))
            else:
                spoiled.append(byte)
        return bytes(spoiled)

    def to_pc(self, data):
        return self.to_board(data.replace(b"\n", b"\r\n"))


@contextmanager
def _running(cable, work):
    stopped = threading.Event()
    thread = threading.Thread(target=work, args=[stopped])
    cable.restart()
    thread.start()
    try:
        yield
    finally:
        stopped.set()
        thread.join()
        cable.stop()


@contextmanager
def on_terminal(cable):
    """Gives the name of a pseudo-terminal."""
    ours, theirs = os.openpty()
    tty.setraw(theirs)
    with ExitStack() as stack:
        stack.callback(os.close, theirs)

        def work(stopped):
            cable.carry(ours, stopped)
            os.close(ours)

        with _running(cable, work):
            yield os.ttyname(theirs)


@contextmanager
def on_socket(cable):
    """Gives the URL of a server on this machine."""
    with socket.create_server(("127.0.0.1", 0)) as server:

        def work(stopped):
            while not stopped.is_set():
                if select.select([server], [], [], 0.02)[0]:
                    with server.accept()[0] as client, suppress(ConnectionError):
                        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                        cable.carry(client.fileno(), stopped)

        with _running(cable, work):
            yield f"socket://127.0.0.1:{server.getsockname()[1]}"
