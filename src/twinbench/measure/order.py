"""Which side goes first."""

import random


def of(count: int, position: int, seed: object) -> list[int]:
    """The order of `count` sides in a round or turn. `position` counts those from zero.

    In each block of `count` of them, every side has every place once, so a steady drift favours
    none. Within that the order is random, so nothing that recurs on the host can keep step with
    it.
    """
    sides = list(range(count))
    block, place = divmod(position, count)
    # Only `random()` gives the same numbers in every version of Python.
    draw = random.Random(f"{seed} {block}").random
    shift = sorted(sides, key=lambda _: draw())[place]
    sides.sort(key=lambda _: draw())
    return sides[shift:] + sides[:shift]
