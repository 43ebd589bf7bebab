"""How lite2c says no."""

from collections.abc import Iterable
from dataclasses import dataclass

from pydantic import ValidationError

# Where a file leaves sizes open, a refusal names --input-shape in place of these.
EXPORT_AGAIN = "Export the model again with the TFLite converter."
LARGER_INPUT = "Export the model with a larger input."
NO_EMPTY_TENSORS = "Export the model without empty tensors."

_LAYERS_NAMED = 6


@dataclass(frozen=True)
class Obstacle:
    """One reason why a model cannot be compiled, and what the user can do about it."""

    cause: str
    remedy: str = EXPORT_AGAIN
    layer: str = ""


class Refusal(Exception):
    """A request that cannot be met. The message names the cause and the way out."""


class InternalError(Refusal):
    """One of lite2c's checks on its own work failed."""

    def __init__(self, fault: str) -> None:
        super().__init__(
            f"Internal error: {fault}. This is a fault in lite2c: please report it with the model."
        )


class BadLayer(Exception):
    """Raised by an operator whose shapes or options make no sense; the caller adds the layer."""

    def __init__(self, cause: str, remedy: str = EXPORT_AGAIN) -> None:
        super().__init__(cause)
        self.obstacle = Obstacle(cause, remedy)


class UnsupportedModel(Refusal):
    """Everything that stops a model from compiling, in one message."""

    def __init__(self, obstacles: Iterable[Obstacle]) -> None:
        self.obstacles = tuple(obstacles)
        super().__init__(f"This model cannot be compiled:\n{describe_obstacles(self.obstacles)}")


def describe_obstacles(obstacles: Iterable[Obstacle]) -> str:
    """One entry for each distinct cause, with the layers that have it."""
    groups: dict[tuple[str, str], list[str]] = {}
    for obstacle in obstacles:
        groups.setdefault((obstacle.cause, obstacle.remedy), []).append(obstacle.layer)
    entries = []
    for (cause, remedy), layers in groups.items():
        where = ", ".join(layers[:_LAYERS_NAMED])
        if len(layers) > _LAYERS_NAMED:
            where += f" and {len(layers) - _LAYERS_NAMED} more"
        entries.append(f"- {where}: {cause}.\n  {remedy}")
    return "\n".join(entries)


def describe_faults(error: ValidationError) -> str:
    """A line for each key that is wrong."""
    return "".join(
        f"\n- {'.'.join(str(key) for key in fault['loc'] if key != '[key]')}: {fault['msg']}"
        for fault in error.errors()
    )
