"""Where one side's benchmarks spent their processor time."""

from typing import Annotated

import msgspec

from twinbench.model import FORMAT

KERNEL = "_[k]"  # ends the name of a kernel's frame, as flamegraph.pl expects

# Samples by folded stack: `program;outermost;...;innermost`.
Stacks = dict[str, Annotated[int, msgspec.Meta(ge=1, le=10**12)]]


class Profile(msgspec.Struct, kw_only=True):
    format: int = FORMAT
    stacks: dict[str, Stacks] = {}  # by benchmark
    has_kernel: bool = True  # or else it allowed only the programs' own stacks
    missing: dict[str, str] = {}  # the other benchmarks, each with the reason
