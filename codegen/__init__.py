"""lite2c compiles a .tflite model into C. `docs/python.md` describes what is exported here."""

from codegen.driver.api import Compiled, Model, compile, load, verify
from codegen.support.errors import Refusal, UnsupportedModel
from codegen.support.version import __version__

__all__ = [
    "Compiled",
    "Model",
    "Refusal",
    "UnsupportedModel",
    "__version__",
    "compile",
    "load",
    "verify",
]
