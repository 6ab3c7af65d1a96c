"""How the library tells a user what is happening, without printing anything itself."""

import contextlib
from collections.abc import Callable, Iterator

from twinbench.core.errors import TwinbenchError

Advance = Callable[[int], object]


class Reporter:
    """Says nothing and agrees to nothing. The task layer has one that uses the terminal."""

    is_dry = False  # the user only wants to know what a call would do

    def note(self, message: str) -> None:
        """Tells the user something."""

    @contextlib.contextmanager
    def progress(self, title: str, total: int | None, unit: str = "B") -> Iterator[Advance]:
        yield lambda amount: None

    def confirm(self, question: str) -> None:
        """Returns only if the user agrees."""
        raise TwinbenchError(
            f"{question}\nThere is no terminal to ask on.", "Add --yes to agree in advance."
        )
