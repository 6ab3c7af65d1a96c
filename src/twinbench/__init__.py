"""Builds one bit-identical environment, measures it on each side, and says what differs.

`build`, `bench`, `compare`, `explain` and `bisect` do what the commands do: see docs/python.md. To
read the code, start with docs/architecture.md, and then `bench` in `api/measuring.py`.
"""

__version__ = "0.2.0"

# Type checkers take this name as true. Importing it from `typing` would slow down every start.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from twinbench.api.building import Image as Image
    from twinbench.api.building import build as build
    from twinbench.api.comparing import compare as compare
    from twinbench.api.measuring import bench as bench
    from twinbench.api.measuring import bisect as bisect
    from twinbench.api.measuring import explain as explain
    from twinbench.api.outcomes import BenchRun as BenchRun
    from twinbench.api.outcomes import Bisection as Bisection
    from twinbench.api.outcomes import Comparison as Comparison
    from twinbench.api.outcomes import Explanation as Explanation
    from twinbench.api.outcomes import ResultError as ResultError
    from twinbench.api.outcomes import SlowerError as SlowerError
    from twinbench.core.errors import TwinbenchError as TwinbenchError
    from twinbench.core.reporter import Reporter as Reporter
else:
    _MODULES = {
        "api.building": ("Image", "build"),
        "api.comparing": ("compare",),
        "api.measuring": ("bench", "bisect", "explain"),
        "api.outcomes": (
            "BenchRun",
            "Bisection",
            "Comparison",
            "Explanation",
            "ResultError",
            "SlowerError",
        ),
        "core.errors": ("TwinbenchError",),
        "core.reporter": ("Reporter",),
    }
    __all__ = [name for names in _MODULES.values() for name in names]

    def __getattr__(name: str) -> object:
        """Imports each name when it is first used, which keeps the commands quick to start."""
        import importlib

        for module, names in _MODULES.items():
            if name in names:
                return getattr(importlib.import_module(f"twinbench.{module}"), name)
        raise AttributeError(f"module 'twinbench' has no attribute '{name}'")

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
