"""Prints times, instructions and flash beside others', and each layer's share.

With --record, it also rewrites the counts that CI holds every change to, the chart and the page.
"""

import json
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import geometric_mean
from typing import Any

from measuring import SHARED, baselines, lite2c, print_table

ROOT = Path(__file__).resolve().parents[1]
CORES = ("cortex-m4", "cortex-m55", "cortex-m0plus", "rv32imc")
# Milliseconds: the record on silicon, and CMSIS-NN on our cycle model. The page has the sources.
OTHERS = {
    "ad01_int8": (4.05, 6.79),
    "kws_ref_model": (43.2, 83.5),
    "pretrainedResnet_quant": (165.1, 331.9),
    "str_ww_ref_model": (17.9, 25.2),
    "vww_96_int8": (88.9, 282.6),
}
ESPRESSIF = ("esp32s3", "esp32")
# Instructions of ESP-NN d45b843 on each of those. The page has the method.
ESP_NN = {
    "ad01_int8": (232_000, 3_292_000),
    "kws_ref_model": (3_870_000, 35_040_000),
    "person_detect": (12_090_000, 83_540_000),
    "pretrainedResnet_quant": (13_840_000, 121_250_000),
    "vww_96_int8": (11_370_000, 53_920_000),
}
# Milliseconds: the record on silicon for the NUCLEO-H7A3ZI.
M7_RECORDS = {
    "ad01_int8": 1.08,
    "kws_ref_model": 11.3,
    "pretrainedResnet_quant": 40.8,
    "str_ww_ref_model": 4.25,
    "vww_96_int8": 23.8,
}
# Models of a sliding window: the hop of each, which is one frame unless it has a stride of two.
STREAMS = {"str_ww_ref_model": 1, "kws_ref_model": 2, "micro_speech_quantized": 80}
BARS = {
    "lite2c, modelled": "#0072b2",
    "Record, on silicon": "#e69f00",
    "CMSIS-NN, modelled": "#999",
}
# Of the chart: where bars start, pixels for the record, and the pitch of bars and of models.
_LEFT, _UNIT, _BAR, _GROUP = 190, 140, 13, 52

Row = dict[str, Any]


def measured(theirs: Row) -> Row:
    ours = lite2c("bench", theirs["model"], "--target", theirs["target"], "--clock=120MHz")
    return {**theirs, "ours": ours, "ratio": theirs["instructions"] / ours["instructions"]}


def print_profile(row: Row) -> None:
    print(f"{row['model']} on {row['target']}\n")
    layers = row["ours"]["layers"]
    print_table(
        ("Layer", "Kernel", "MACs", "Instructions", "Cycles"),
        (
            [layer[key] or "-" for key in ("name", "kernel", "macs", "instructions", "cycles")]
            for layer in layers
        ),
    )


def print_times(rows: list[Row]) -> None:
    def cells(model: str, ours: Row) -> tuple[object, ...]:
        record, cmsis = OTHERS.get(model, (0, 0))
        return (
            f"`{model}`",
            f"{ours['milliseconds']:.1f}",
            record or "-",
            cmsis or "-",
            f"{ours['milliseconds'] / record:.2f}" if record else "-",
            f"{ours['stall_cycles'] / ours['cycles']:.0%}",
            f"{ours['estimated_cycles'] / ours['cycles'] - 1:+.0%}",
        )

    print_table(
        ("Model", "lite2c, ms", "Record", "CMSIS-NN", "Over the record", "Stalled", "Estimate"),
        (cells(row["model"], row["ours"]) for row in rows),
    )


def print_m7_times() -> None:
    def cells(model: str) -> tuple[object, ...]:
        ours, record = lite2c("bench", model, "--target=nucleo-h7a3zi"), M7_RECORDS[model]
        return (
            f"`{model}`",
            f"{ours['milliseconds']:.2f}",
            record,
            f"{ours['milliseconds'] / record:.2f}",
            f"{ours['stall_cycles'] / ours['cycles']:.0%}",
            f"{ours['estimated_cycles'] / ours['cycles'] - 1:+.0%}",
        )

    headings = "Model", "On `nucleo-h7a3zi`, ms", "Record", "Over the record", "Stalled", "Estimate"
    with ThreadPoolExecutor(2) as pool:
        print_table(headings, pool.map(cells, M7_RECORDS))


def print_core(target: str, rows: list[Row]) -> None:
    print_table(
        (f"`{target}`", "Instructions", "TFLM", "Ratio", "Flash", "TFLM"),
        (
            (
                f"`{row['model']}`",
                row["ours"]["instructions"],
                row["instructions"],
                f"{row['ratio']:.2f}",
                row["ours"]["flash_bytes"],
                row["flash_bytes"],
            )
            for row in rows
        ),
    )


def print_streams(rows: list[Row]) -> None:
    def cells(model: str, whole: Row) -> tuple[object, ...]:
        hop = lite2c("bench", model, "--target=nucleo-l4r5zi", f"--stream={STREAMS[model]}")
        return (
            f"`{model}`",
            STREAMS[model],
            f"{hop['milliseconds']:.2f}",
            f"{whole['cycles'] / hop['cycles']:.1f}",
            hop["macs"],
            hop["ram_bytes"],
            whole["ram_bytes"],
        )

    print_table(
        ("Model", "`--stream`", "A hop, ms", "Times faster", "MACs", "RAM", "RAM without"),
        (cells(row["model"], row["ours"]) for row in rows if row["model"] in STREAMS),
    )


def print_espressif(target: str) -> None:
    def cells(model: str) -> tuple[object, ...]:
        ours = lite2c("bench", model, "--target", target)
        count, theirs = ours["instructions"], ESP_NN[model][ESPRESSIF.index(target)]
        sizes = ours["flash_bytes"], ours["ram_bytes"]
        return f"`{model}`", count, theirs, f"{theirs / count:.2f}", *sizes

    with ThreadPoolExecutor(2) as pool:
        headings = f"`{target}`", "Instructions", "ESP-NN", "Ratio", "Flash", "RAM"
        print_table(headings, pool.map(cells, ESP_NN))


def print_variants() -> None:
    variants: tuple[list[str], ...] = (
        [],
        ["--keep-channels"],
        ["--optimize=flash"],
        ["--kernels=portable"],
    )
    results = (lite2c("bench", "vww_96_int8", "--target=cortex-m4", *flags) for flags in variants)
    print_table(
        ("`vww_96_int8` on `cortex-m4`", "Cycles", "Flash"),
        (
            (f"`{flags[0]}`" if flags else "Default", ours["cycles"], ours["flash_bytes"])
            for flags, ours in zip(variants, results, strict=True)
        ),
    )


def print_rates() -> None:
    macs = json.loads((SHARED / "models/speed/macs.json").read_text(encoding="utf-8"))

    def cells(file: str) -> tuple[str, ...]:
        model = file.removesuffix(".tflite")
        m4, m55 = (lite2c("bench", f"speed/{model}", "--target", core) for core in CORES[:2])
        counts = m4["cycles"] - m4["stall_cycles"], m4["cycles"], m55["instructions"]
        return f"`{model}`", *(f"{count / macs[file]:.2f}" for count in counts)

    with ThreadPoolExecutor(2) as pool:
        headings = "For each MAC", "M4 cycles, no waits", "M4 cycles", "M55 instructions"
        print_table(headings, pool.map(cells, macs))


def chart(rows: list[Row]) -> Iterator[str]:
    rows = [row for row in rows if row["model"] in OTHERS]
    height = 52 + _GROUP * len(rows)
    yield f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 740 {height}" font-size="12"'
    yield ' font-family="sans-serif"><rect width="100%" height="100%" fill="white"/>'
    yield '<text x="10" y="18" font-weight="bold">Milliseconds on a 120 MHz Cortex-M4</text>'
    for index, (title, colour) in enumerate(BARS.items()):
        yield f'<rect x="{_LEFT + 150 * index}" y="28" width="10" height="10" fill="{colour}"/>'
        yield f'<text x="{_LEFT + 150 * index + 14}" y="37">{title}</text>'
    for index, row in enumerate(rows):
        top, times = 50 + _GROUP * index, (row["ours"]["milliseconds"], *OTHERS[row["model"]])
        yield f'<text x="10" y="{top + 23}">{row["model"]}</text>'
        for bar, (time, colour) in enumerate(zip(times, BARS.values(), strict=True)):
            y, width = top + _BAR * bar, round(_UNIT * time / times[1])
            yield f'<rect x="{_LEFT}" y="{y}" width="{width}" height="11" fill="{colour}"/>'
            yield f'<text x="{_LEFT + width + 4}" y="{y + 10}">{time:.1f}</text>'
    yield "</svg>"


def main() -> None:
    with ThreadPoolExecutor(2) as pool:
        rows = list(pool.map(measured, baselines("tflm")))
    for row in rows:
        print_profile(row)
    networks = [row for row in rows if row["macs"]]
    on_m4 = [row for row in networks if row["target"] == "cortex-m4"]
    print_times(on_m4)
    print_m7_times()
    print_streams(on_m4)
    for target in CORES:
        print_core(target, [row for row in rows if row["target"] == target])
    shares = {
        target: [
            r["ours"]["flash_bytes"] / r["flash_bytes"] for r in networks if r["target"] == target
        ]
        for target in CORES
    }
    print_table(
        ("Target", "Flash over TFLM's, as the networks' geometric mean"),
        ((f"`{target}`", f"{geometric_mean(own):.2f}") for target, own in shares.items()),
    )
    print_variants()
    print_rates()
    for target in ESPRESSIF:
        print_espressif(target)
    if "--record" in sys.argv:
        counts = {
            f"{r['target']} {r['model']}": {
                unit: r["ours"][unit] for unit in ("instructions", "cycles")
            }
            for r in rows
        }
        (ROOT / "benchmarks/counts.json").write_text(json.dumps(counts, indent=2) + "\n")
        (ROOT / "docs/speed.svg").write_text("\n".join(chart(on_m4)) + "\n")


if __name__ == "__main__":
    main()
