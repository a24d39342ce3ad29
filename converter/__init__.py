"""Convert models to TFLite files for LiteRT.

The names in `__all__` are the whole public interface. Other submodules are private, and may change.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tflconv import plugin
    from tflconv.api import convert
    from tflconv.ir.diagnostics import ConversionError, Problem
    from tflconv.model import Model
    from tflconv.tools.checking.compare import CheckReport
    from tflconv.tools.running.runtime import RunError

__all__ = ["CheckReport", "ConversionError", "Model", "Problem", "RunError", "convert", "plugin"]
__version__ = "0.1.0"

_HOMES = {
    "CheckReport": "tools.checking.compare",
    "ConversionError": "ir.diagnostics",
    "Model": "model",
    "Problem": "ir.diagnostics",
    "RunError": "tools.running.runtime",
    "convert": "api",
}


def __getattr__(name: str) -> Any:
    """Import on first use, so that `--help` and the runtime's child process start quickly."""
    if name == "plugin":
        return import_module("tflconv.plugin")
    if name not in _HOMES:
        raise AttributeError(f"module 'tflconv' has no attribute {name!r}")
    return getattr(import_module(f"tflconv.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
