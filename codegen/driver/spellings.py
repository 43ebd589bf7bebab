"""Reads the values of options as users type them, such as 16kHz, 90% or h=next_h."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from codegen.ir import Shape
from codegen.support.errors import Refusal
from codegen.target import parse_size


def names_in(value: object) -> object:
    return (
        [name.strip() for name in value.strip(", ").split(",")] if isinstance(value, str) else value
    )


def share_of(given: object, meaning: str, example: str) -> float | None:
    """A share such as 0.9, or a percentage with its sign."""
    if given is None:
        return None
    text = f"{given:.20f}" if isinstance(given, float) else str(given).strip().replace(",", ".")
    found = re.fullmatch(r"(\d+\.?\d*|\.\d+) *(%?)", text)
    share = float(found[1] + "e-2" * len(found[2])) if found else None
    if share is None or share > 1:
        raise Refusal(f"{meaning} cannot be {given}. Write it from 0 to 1, or as in {example}.")
    return share


def least_accuracy(given: object) -> float | None:
    return share_of(given, "The least accuracy", "90%")


def values_by_input(given: object) -> object:
    """A table of values, or texts such as `sr=16000`, as a table of flat lists of numbers."""
    texts = [given] if isinstance(given, str) else given
    if isinstance(texts, list | tuple):
        pairs = [str(text).rpartition("=")[::2] for text in texts]
    elif isinstance(given, Mapping):
        pairs = list(given.items())
    else:
        return given
    values: dict[str, tuple[float, ...]] = {}
    for name, value in pairs:
        name, numbers = str(name).strip(), _numbers(value)
        if not (name and numbers):
            raise Refusal(
                f"--fix-input {name}{'=' * bool(name)}{value} is not an input and its value. "
                "Write it as in sr=16000, flag=true or size=1,96,96."
            )
        if values.setdefault(name, numbers) != numbers:
            raise Refusal(f"--fix-input names the input {name!a} twice. Give it one value.")
    return values


def _numbers(value: Any) -> tuple[float, ...]:
    """Empty unless all are numbers or truth values. Whole numbers stay exact."""
    try:
        if isinstance(value, str):
            words = re.sub(r"[][()]", "", value).lower().split(",")
        else:
            words = [str(number).lower() for number in np.ravel(value).tolist()]
        words = [{"true": "1", "false": "0"}.get(word.strip(), word) for word in words]
        return tuple(int(w) if re.fullmatch(r"\s*[-+]?\d{1,20}\s*", w) else float(w) for w in words)
    except ValueError:
        return ()


def outputs_by_input(given: object) -> object:
    """A table of names is taken as it is. Texts such as `h=next_h` are made into one."""
    texts = [given] if isinstance(given, str) else given
    if not isinstance(texts, list | tuple):
        return given
    pairs: dict[str, str] = {}
    for text in texts:
        fed, _, feeding = (name.strip() for name in str(text).partition("="))
        if not (fed and feeding):
            raise Refusal(f"--state {text} is not an input and an output. Write it as in h=next_h.")
        if pairs.setdefault(fed, feeding) != feeding:
            raise Refusal(f"--state names the input {fed!a} twice. Give it one output.")
    return pairs


def cycles_in(text: str) -> int:
    if not re.fullmatch(r"[1-9]\d{0,17}|[1-9]\d{0,2}([,_]\d{3}){1,5}", text.strip()):
        raise Refusal(f"--step-cycles {text} is not a count. Write it as in 120000.")
    return int(text.replace(",", ""))


def rate_in(text: str) -> float:
    found = re.fullmatch(r"(\d{1,9}(?:\.\d{1,20})?) *(k?)(?:hz)?", text.strip().lower())
    if not found or not float(found[1]):
        raise Refusal(f"--stream-rate {text} is not a rate. Write it as in 50 or 16kHz.")
    return float(found[1] + "e3" * len(found[2]))


def ram_size_in(text: str) -> int:
    try:
        return int(parse_size(text))
    except ValueError as error:
        raise Refusal(f"--ram {error}.") from error


def shape_in(name: str, sizes: Shape | str) -> Shape:
    text = sizes if isinstance(sizes, str) else "x".join(map(str, sizes))
    parts = re.split("[x,]", text.lower().replace(" ", "").strip("[]()"))
    if not name or not all(re.fullmatch("[1-9][0-9]{0,8}", part) for part in parts):
        raise Refusal(
            f"--input-shape {name}={text} is not a name and a shape. Write it as in audio=1x16x3."
        )
    return tuple(map(int, parts))
