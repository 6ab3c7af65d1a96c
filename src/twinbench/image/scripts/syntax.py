"""A shell script as a tree of commands and words."""

from typing import NamedTuple, TypeAlias


class Text(NamedTuple):
    text: str
    is_quoted: bool


class Variable(NamedTuple):
    """`$name`, or `${name OPERATOR operand}`."""

    name: str
    operator: str
    operand: "Word"
    is_quoted: bool


class Output(NamedTuple):
    """`$(body)`."""

    body: "Block"
    is_quoted: bool


class Redirection(NamedTuple):
    operator: str  # such as `>>`
    target: "Word"


class Simple(NamedTuple):
    words: list["Word"]
    output: Redirection | None  # of its standard output


class Pipeline(NamedTuple):
    stages: "Block"
    is_negated: bool


class Chain(NamedTuple):
    """Commands joined by `&&` and `||`."""

    first: "Command"
    rest: list[tuple[str, "Command"]]


class If(NamedTuple):
    condition: "Block"
    body: "Block"
    otherwise: "Block"


class For(NamedTuple):
    name: str
    words: list["Word"]
    body: "Block"


class While(NamedTuple):
    """Also stands for `until`."""

    condition: "Block"
    body: "Block"


class Case(NamedTuple):
    word: "Word"
    arms: list[tuple[list["Word"], "Block"]]


class Function(NamedTuple):
    name: str
    body: "Command"


class Group(NamedTuple):
    body: "Block"
    is_subshell: bool


Word: TypeAlias = list[Text | Variable | Output]
Command: TypeAlias = Simple | Pipeline | Chain | If | For | While | Case | Function | Group
Block: TypeAlias = list[Command]

# Stands in a text for a part that only running the script could tell. No real argument holds it.
UNKNOWN = "\0"
