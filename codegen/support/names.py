"""The prefix of a model's files and symbols."""

import re
from collections.abc import Sequence
from pathlib import Path

from codegen.support.errors import Refusal

_MAX_LENGTH = 100

# With the output folder on the include path, NAME.h would hide the C library's header. `run`
# is the prefix of the layers' own functions.
_RESERVED = frozenset(
    """
    alloca assert complex ctype endian errno features fenv float inttypes iso646 limits locale
    math mli mli_api mli_config mli_types newlib run setjmp signal stdalign stdarg stdatomic stdbool
    stddef stdint stdio stdlib stdnoreturn string strings tgmath threads time uchar unistd wchar
    wctype
    """.split()  # noqa: SIM905
)


def default_name(model: Path) -> str:
    name = re.sub(r"[^A-Za-z0-9_]", "_", model.stem)[:_MAX_LENGTH]
    if name[:1].isalpha() and name.lower() not in _RESERVED:
        return name
    return f"model_{name.lstrip('_')}".rstrip("_")[:_MAX_LENGTH]


def checked_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", name) or len(name) > _MAX_LENGTH:
        raise Refusal(
            f"--name {name!r} cannot prefix C symbols. Start with a letter, and use at most "
            f"{_MAX_LENGTH} letters, digits and underscores."
        )
    if name.lower() in _RESERVED:
        raise Refusal(
            f"--name {name} clashes with a name that the generated C needs. Try {name}_model."
        )
    return name


def accessor_keys(role: str, keys: Sequence[str]) -> dict[int, str]:
    """By position: a signature's name as the end of a C identifier, unless it would clash."""
    words = [re.sub(r"[^A-Za-z0-9]+", "_", key).strip("_")[:_MAX_LENGTH] for key in keys]
    return {
        position: word
        for position, word in enumerate(words)
        if word and words.count(word) == 1 and not re.match(rf"\d|{role}_\d+$", word)
    }
