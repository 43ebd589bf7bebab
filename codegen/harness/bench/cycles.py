"""Runs a linked image in Unicorn, and counts its cycles on the target's memories."""

import ctypes
import struct
from collections.abc import Iterator, Sequence
from functools import cache
from importlib.resources import files
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import unicorn
from elftools.elf.elffile import ELFFile
from unicorn import arm_const
from unicorn.unicorn_py3.unicorn import uclib

from codegen.emit.build import Build
from codegen.emit.sources import constant_arrays, constant_homes
from codegen.emit.syntax import memory_name
from codegen.harness.bench.decoding import Kind, PricedInstruction, priced
from codegen.harness.bench.times import Time, TimedRun
from codegen.harness.run import tools
from codegen.harness.run.workspace import Case
from codegen.kernels.assembly.thumb.demands import REGISTERS
from codegen.support import progress
from codegen.support.errors import InternalError
from codegen.target import FLASH, MAIN_MEMORY, Memory, load_target
from codegen.target.options import Arena

_MODELS = {
    "cortex-m0plus": arm_const.UC_CPU_ARM_CORTEX_M0,
    "cortex-m4": arm_const.UC_CPU_ARM_CORTEX_M4,
    "cortex-m7": arm_const.UC_CPU_ARM_CORTEX_M7,
    "cortex-m33": arm_const.UC_CPU_ARM_CORTEX_M33,
}
_HOOKS = ("lite2c_before_step", "lite2c_after_step")
_RETURN = struct.pack("<H", 0x4770)
_ENTRY_BYTES = 16
# Entries beyond a memory's lines: the ring's own, and those of reads that run past its end.
_SPARE_ENTRIES = 4
# The figures of a core's `DualIssue` that the counter is given.
_PENALTIES = ("misprediction", "early_misprediction", "unaligned_load_delay")
_U32, _U64, _POINTER = ctypes.c_uint32, ctypes.c_uint64, ctypes.c_void_p
_DECODE = ctypes.CFUNCTYPE(None, _U32)


class _Cache(ctypes.Structure):
    _fields_ = (("capacity", _U32), ("held", _U32), ("entries", ctypes.POINTER(ctypes.c_char)))


class _Memory(ctypes.Structure):
    _fields_ = (
        *((name, _U32) for name in ("wait_states", "line", "prefetches", "span", "first_entry")),
        *((name, ctypes.POINTER(_Cache)) for name in ("code", "data")),
        *(("free_at", _U64), ("ahead_arrives", _U64), ("ahead", _U32)),
    )


class _Region(ctypes.Structure):
    _fields_ = (("start", _U32), ("end", _U32), ("memory", ctypes.POINTER(_Memory)))


class _Counter(ctypes.Structure):
    _fields_ = (
        *((name, _U64) for name in ("cycles", "stalls", "instructions")),
        *(("table", ctypes.POINTER(PricedInstruction)), ("regions", ctypes.POINTER(_Region))),
        *((name, _U32) for name in ("region_count", "mark_count", "most_marks")),
        *(("marks", ctypes.POINTER(_U64)), ("decode", _DECODE), ("read_register", _POINTER)),
        *(("last", _POINTER), ("next", _U32), ("fpu_free_at", _U64)),
        *(("last_memory", _POINTER), ("last_cycles", _U32)),
        *((name, _U32) for name in _PENALTIES),
        *((name, _U32) for name in ("has_slot", "unpaired", "banks")),
        *(("ready", _U64 * REGISTERS), ("bypassed", _U64)),
    )


@cache
def _hook_library(source: str) -> ctypes.CDLL:
    host = load_target("host")
    tools.require_compiler(host)
    with TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        for name in (source, "counter.h"):
            shipped = files("codegen.templates") / "harness" / "counter" / name
            Path(folder, name).write_bytes(shipped.read_bytes())
        tools.run_compiler(host, ["-shared", "-fPIC", source, "-o", "counter.so"], Path(folder))
        return ctypes.CDLL(str(Path(folder, "counter.so")))


def _cache(lines: int, entries: int) -> "ctypes._Pointer[_Cache]":
    return ctypes.pointer(_Cache(lines, 0, ctypes.create_string_buffer(entries * _ENTRY_BYTES)))


def _memories(memories: Sequence[Memory], span: int, shares_data_cache: bool) -> Iterator[_Memory]:
    """Addresses are taken modulo `span`, which no memory is longer than."""

    def entries(memory: Memory) -> int:
        return (span // memory.line + _SPARE_ENTRIES) * bool(memory.wait_states)

    def lines(memory: Memory, size: int) -> int:
        # A read wider than the bus is kept until the next.
        return max(size // memory.line, memory.line > 4 or memory.prefetch)

    sharers = [own for own in memories if shares_data_cache and own.data_cache]
    most_lines = max((lines(own, own.data_cache) for own in sharers), default=0)
    shared, taken = _cache(most_lines, sum(map(entries, sharers))), 0
    for own in memories:
        if own in sharers:
            start, data = taken, shared
            taken += entries(own)
        else:
            start, data = 0, _cache(lines(own, own.data_cache), entries(own))
        code = _cache(lines(own, own.code_cache), start + entries(own))
        yield _Memory(own.wait_states, own.line, own.prefetch, span, start + 1, code, data)


class Machine:
    """The image, with its data in place and no start-up code run."""

    def __init__(self, build: Build, image: Path) -> None:
        self._build, self._target = build, build.options.target
        assert self._target.emulator
        assert self._target.core.timings
        self._timings = self._target.core.table
        self._board = board = self._target.emulator
        self.engine = unicorn.Uc(unicorn.UC_ARCH_ARM, unicorn.UC_MODE_THUMB)
        self.engine.ctl_set_cpu_model(_MODELS[self._target.core.timings])
        self.engine.mem_map(board.code_origin, board.code_size)
        self.engine.mem_map(board.ram_origin, board.ram_size)
        with image.open("rb") as file:
            elf = ELFFile(file)
            for segment in elf.iter_segments("PT_LOAD"):
                self.engine.mem_write(segment["p_vaddr"], segment.data())
            symbols = elf.get_section_by_name(".symtab").iter_symbols()  # type: ignore[union-attr]
            self.symbols = {s.name: (s["st_value"], s["st_size"]) for s in symbols}
        self._marks = [self.symbols[name][0] - 1 for name in _HOOKS if name in self.symbols]
        for address in self._marks:
            self.engine.mem_write(address, _RETURN)

    def run(self, case: Case, calls: int = 0) -> TimedRun:
        progress.now("Counting cycles")
        graph = self._build.graph
        if self._build.options.arena is Arena.CALLER:
            self._call("bind", self._arena)
        if self._build.options.arena is Arena.INSTANCE:
            self._call("init")
        if self._build.blob:
            self._call("load_weights", *self.symbols["lite2c_blob"])
        self._call("reset")
        for position, value in enumerate(case):
            if position == 0 and self._build.options.input_rows:
                # As `struct lite2c_frame`, with no row asked for yet.
                self.engine.mem_write(self.symbols["lite2c_frame"][0], bytes(4) + value.tobytes())
            else:
                self.engine.mem_write(self._call(f"input_{position}"), value.tobytes())
        places = list(map(self._call, graph.output_accessors))
        counter = self._counter(2 * calls)
        ends = [0]
        for _ in range(self._build.plan.instalment_count):
            self._call("step")
            ends.append(counter.cycles)
        if not self._build.plan.instalments:
            self._call("run")
        marks = np.array(counter.marks[: 4 * calls], np.int64).reshape(-1, 2, 2)
        return TimedRun(
            Time(counter.cycles, counter.stalls),
            [Time(*spent) for spent in (marks[:, 1] - marks[:, 0]).tolist()],
            [
                bytes(self.engine.mem_read(place, tensor.nbytes))
                for place, tensor in zip(places, graph.outputs, strict=True)
            ],
            np.diff(ends).tolist(),
        )

    @property
    def _arena(self) -> int:
        end: int = self.symbols["board_bss_end"][0]
        return end + -end % 64

    def _call(self, function: str, *arguments: int) -> int:
        stop = self._board.code_origin + self._board.code_size - 4
        self.engine.reg_write(arm_const.UC_ARM_REG_SP, self.symbols["board_stack_top"][0])
        self.engine.reg_write(arm_const.UC_ARM_REG_LR, stop + 1)
        instance = [self._arena] * (self._build.options.arena is Arena.INSTANCE)
        for position, argument in enumerate((*instance, *arguments)):
            self.engine.reg_write(arm_const.UC_ARM_REG_R0 + position, argument)
        try:
            self.engine.emu_start(self.symbols[f"{self._build.options.name}_{function}"][0], stop)
        except unicorn.UcError as error:
            raise InternalError(
                f"the program crashed as its cycles were counted: {error}"
            ) from None
        return int(self.engine.reg_read(arm_const.UC_ARM_REG_R0))

    def _regions(self) -> Iterator[_Region]:
        board, memories = self._board, self._target.memories
        spans = {
            FLASH: (board.code_origin, board.code_size),
            MAIN_MEMORY: (board.ram_origin, board.ram_size),
        }
        arrays = constant_arrays(self._build.plan.all_buffers, self._build.options.name)
        homes = constant_homes(arrays, self._build.plan, self._target)
        for name in (name for name in memories if name not in (FLASH, MAIN_MEMORY)):
            # A constant memory's arrays lie together, in its section.
            names = [array.symbol for array, home in homes.items() if home == name]
            if self._build.blob:
                names = ["lite2c_blob"] * (self._build.blob.memory == name)
            found = [self.symbols[s] for s in names or [memory_name(name)] if s in self.symbols]
            if found:
                spans[name] = min(found)[0], sum(max(found)) - min(found)[0]
        longest, shares = max(board.code_size, board.ram_size), self._timings.shares_data_cache
        timed = _memories([memories[name] for name in spans], longest, shares)
        for (start, size), memory in zip(spans.values(), timed, strict=True):
            yield _Region(start, start + size, ctypes.pointer(memory))

    def _counter(self, marks: int) -> _Counter:
        origin, (end, _) = self._board.code_origin, self.symbols["board_code_end"]
        table = (PricedInstruction * ((end - origin) // 2 + 1))()

        def decode(address: int) -> None:
            code = bytes(self.engine.mem_read(address, 4))
            price = priced(code, self._timings)
            price.kind = Kind.MARK if address in self._marks else price.kind
            table[(address - origin) // 2] = price

        regions: Sequence[_Region] = list(self._regions())
        counter = _Counter(
            table=table,
            regions=(_Region * len(regions))(*regions),
            region_count=len(regions),
            most_marks=marks,
            marks=(_U64 * (2 * marks))(),
            decode=_DECODE(decode),
            read_register=ctypes.cast(uclib.uc_reg_read, _POINTER),
        )
        if rules := self._timings.dual_issue:
            for name in _PENALTIES:
                setattr(counter, name, getattr(rules, name))
        library = _hook_library("dual_issue.c" if rules else "single_issue.c")
        # Unicorn's Python binding wraps every hook in Python, so its library is called.
        hook = unicorn.UC_HOOK_CODE, library.on_instruction, ctypes.byref(counter)
        handle, everywhere = ctypes.byref(ctypes.c_size_t()), (_U64(1), _U64(0))
        uclib.uc_hook_add(self.engine._uch, handle, *hook, *everywhere)
        self.engine.ctl_flush_tb()
        return counter
