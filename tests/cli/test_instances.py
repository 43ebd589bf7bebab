"""--arena instance: several states, one copy of the weights."""

import re
from pathlib import Path

import pytest

import codegen
from tests.cli.test_firmware import run_c
from tests.support.commands import lite2c, shell
from tests.support.compiling import need_tools
from tests.support.corpus import ROOT
from tests.support.streaming import listener

_LISTENING = """
    #include <assert.h>
    #include <pthread.h>
    #include "m.h"
    enum { COUNT = 4, STEPS = 200 };
    struct job { m_t model; unsigned noise, digest; };
    static void start(struct job *job, unsigned seed) {
        memset(job, 0x55, sizeof *job);
        m_init(&job->model);
    #ifdef M_WEIGHTS_BYTES
        static _Alignas(16) uint8_t blob[M_WEIGHTS_BYTES];
        FILE *file = fopen("out/m_weights.bin", "rb");
        assert(m_run(&job->model) == 3);
        assert(m_load_weights(&job->model, blob, fread(blob, 1, sizeof blob, file)) == 0);
        fclose(file);
    #endif
        job->noise = seed;
    }
    static void step(struct job *job) {
        for (int i = 0; i < M_INPUT_0_COUNT; i++) {
            job->noise = job->noise * 1664525u + 1013904223u;
            m_input_0(&job->model)[i] = (int8_t)(job->noise >> 24);
        }
        assert(m_run(&job->model) == 0);
        for (int i = 0; i < M_OUTPUT_0_COUNT; i++) {
            job->digest = job->digest * 31 + (uint8_t)m_output_0(&job->model)[i];
        }
    }
    static void *listen(void *job) {
        for (int i = 0; i < STEPS; i++) step(job);
        return 0;
    }
    int main(void) {
        static struct job alone[COUNT], turns[COUNT], threaded[COUNT], moved;
        pthread_t threads[COUNT];
        for (int i = 0; i < COUNT; i++) {
            start(&alone[i], i), start(&turns[i], i), start(&threaded[i], i);
            listen(&alone[i]);
        }
        for (int i = 0; i < STEPS * COUNT; i++) {
            memcpy(&moved, &turns[i % COUNT], sizeof moved);
            memset(&turns[i % COUNT], 0x55, sizeof moved);
            step(&moved);
            memcpy(&turns[i % COUNT], &moved, sizeof moved);
        }
        for (int i = 0; i < COUNT; i++) pthread_create(&threads[i], 0, listen, &threaded[i]);
        for (int i = 0; i < COUNT; i++) pthread_join(threads[i], 0);
        for (int i = 0; i < COUNT; i++) {
            printf("%u %u %u\\n", alone[i].digest, turns[i].digest, threaded[i].digest);
        }
    }
"""


def assert_independent(*flags):
    rows = [set(line.split()) for line in run_c(_LISTENING, "-pthread", *flags).splitlines()]
    assert [len(row) for row in rows] == [1] * 4
    assert len(set.union(*rows)) == 4


@pytest.mark.parametrize("weights", ["linked", "separate"])
def test_instances_take_turns_move_and_run_on_threads(weights):
    Path("m.tflite").write_bytes(listener())
    codegen.compile("m.tflite", "out", arena="instance", weights=weights)
    assert_independent("-fsanitize=thread")
    shell("gcc", "-O2", "-c", "out/m.c", "out/m_weights.c")
    assert not re.findall(r" [bBdDC] .*", shell("nm", "m.o", "m_weights.o"))


def test_the_self_test_takes_an_instance():
    lite2c("compile net.tflite -o out --arena instance --self-test")
    main = """
        #include "net_selftest.h"
        #include "net.h"
        int main(void) {
            net_t net;
            net_init(&net);
            printf("%d", net_selftest(&net));
        }
    """
    assert run_c(main) == "0"


@pytest.mark.slow
def test_bench_counts_an_instance_and_a_blob():
    need_tools("cortex-m4")
    file, options = ROOT / "examples/wake_word/rising.tflite", {"target": "cortex-m4", "stream": 1}
    plain = codegen.load(file, **options).bench()
    instance = codegen.load(file, arena="instance", **options).bench()
    both = codegen.load(file, arena="instance", weights="separate", **options).bench()
    assert instance["instructions"] <= 1.03 * plain["instructions"]
    assert both["instructions"] <= 1.3 * plain["instructions"]
    assert both["ram_bytes"] == instance["ram_bytes"] + 4 == 580
    assert both["flash_bytes"] > plain["flash_bytes"]
    assert both["cycles"] > plain["cycles"]
