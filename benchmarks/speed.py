"""Prints instructions and flash beside TFLite Micro's, and each layer's share.

With --record, it also rewrites the counts that CI holds every change to, the chart and the page.
"""

import json
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import geometric_mean
from typing import Any

from measuring import baselines, lite2c, print_table

ROOT = Path(__file__).resolve().parents[1]
COLOURS = {
    "cortex-m4": "#0072b2",
    "cortex-m55": "#009e73",
    "cortex-m0plus": "#e69f00",
    "rv32imc": "#cc79a7",
}
# Of the chart: where bars start, pixels for a ratio of 1, and the pitch of bars and of models.
_LEFT, _UNIT, _BAR, _GROUP = 190, 56, 13, 64

Row = dict[str, Any]


def measured(theirs: Row) -> Row:
    ours = lite2c("bench", theirs["model"], "--target", theirs["target"])
    return {**theirs, "ours": ours, "ratio": theirs["instructions"] / ours["instructions"]}


def print_profile(row: Row) -> None:
    print(f"{row['model']} on {row['target']}\n")
    layers = row["ours"]["layers"]
    print_table(
        ("Layer", "Kernel", "MACs", "Instructions"),
        ([layer[key] for key in ("name", "kernel", "macs", "instructions")] for layer in layers),
    )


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


def print_variants() -> None:
    variants: tuple[list[str], ...] = (
        [],
        ["--keep-channels"],
        ["--optimize=flash"],
        ["--kernels=portable"],
    )
    results = (lite2c("bench", "vww_96_int8", "--target=cortex-m4", *flags) for flags in variants)
    print_table(
        ("`vww_96_int8` on `cortex-m4`", "Instructions", "Flash"),
        (
            (f"`{flags[0]}`" if flags else "Default", ours["instructions"], ours["flash_bytes"])
            for flags, ours in zip(variants, results, strict=True)
        ),
    )


def chart(rows: list[Row]) -> Iterator[str]:
    models = list(dict.fromkeys(row["model"] for row in rows))
    height = 56 + _GROUP * len(models)
    yield f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 740 {height}" font-size="12"'
    yield ' font-family="sans-serif"><rect width="100%" height="100%" fill="white"/>'
    yield '<text x="10" y="18" font-weight="bold">Times fewer instructions than TFLite Micro</text>'
    for index, (target, colour) in enumerate(COLOURS.items()):
        yield f'<rect x="{_LEFT + 120 * index}" y="28" width="10" height="10" fill="{colour}"/>'
        yield f'<text x="{_LEFT + 120 * index + 14}" y="37">{target}</text>'
    for index, model in enumerate(models):
        yield f'<text x="10" y="{80 + _GROUP * index}">{model}</text>'
    for row in rows:
        y = 50 + _GROUP * models.index(row["model"]) + _BAR * list(COLOURS).index(row["target"])
        width, colour = round(_UNIT * row["ratio"]), COLOURS[row["target"]]
        yield f'<rect x="{_LEFT}" y="{y}" width="{width}" height="11" fill="{colour}"/>'
        yield f'<text x="{_LEFT + width + 4}" y="{y + 10}">{row["ratio"]:.1f}</text>'
    yield f'<path d="M{_LEFT + _UNIT} 46V{height}" stroke="black" stroke-dasharray="3"/></svg>'


def main() -> None:
    with ThreadPoolExecutor(2) as pool:
        rows = list(pool.map(measured, baselines("tflm")))
    for row in rows:
        print_profile(row)
    networks = [row for row in rows if row["macs"]]
    for target in COLOURS:
        print_core(target, [row for row in rows if row["target"] == target])
    shares = {
        target: [
            r["ours"]["flash_bytes"] / r["flash_bytes"] for r in networks if r["target"] == target
        ]
        for target in COLOURS
    }
    print_table(
        ("Target", "Flash over TFLM's, as the networks' geometric mean"),
        ((f"`{target}`", f"{geometric_mean(own):.2f}") for target, own in shares.items()),
    )
    print_variants()
    if "--record" in sys.argv:
        counts = {f"{r['target']} {r['model']}": r["ours"]["instructions"] for r in rows}
        (ROOT / "benchmarks/instructions.json").write_text(json.dumps(counts, indent=2) + "\n")
        (ROOT / "docs/speed.svg").write_text("\n".join(chart(networks)) + "\n")


if __name__ == "__main__":
    main()
