"""How the library tells a user what is happening, without printing anything itself."""

import contextlib
from collections.abc import Callable, Iterator

from twinbench.core.errors import TwinbenchError

# Moves a progress bar forward by an amount.
Advance = Callable[[int], object]


class Reporter:
    """The base class, which shows nothing and refuses every question.

    The commands use a subclass that writes to the terminal.
    """

    is_dry = False  # the user only wants to know what a call would do

    def note(self, message: str) -> None:
        """Tells the user something."""

    @contextlib.contextmanager
    def progress(self, title: str, total: int | None, unit: str = "B") -> Iterator[Advance]:
        """Shows a progress bar during the block. `total` is None if it is not known."""
        yield lambda amount: None

    def confirm(self, question: str) -> None:
        """Asks the user a question, and raises unless they agree."""
        raise TwinbenchError(
            f"{question}\nThis needs your answer, but there is no terminal.",
            "Add --yes to agree in advance.",
        )
