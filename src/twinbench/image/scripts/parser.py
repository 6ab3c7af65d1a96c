"""Parsing a shell script into a tree of commands and words.

It knows POSIX sh and a little of bash. The node types come first, and then `parse`.
"""

import contextlib
import re
from collections.abc import Iterator
from typing import NamedTuple, TypeAlias

# Stands for a part of a text that is known only when the script runs. No real argument can hold a
# NUL.
UNKNOWN = "\0"

# The deepest nesting that is parsed. It keeps the recursion within Python's limit. Chosen by
# judgement, and frozen with composer 2.
_DEEPEST = 40
_END = "the end"
_CLOSERS = ("then", "elif", "else", "fi", "do", "done", "esac", "}", ")", ";;", _END)
_BLANK = re.compile(r"(?:[ \t]|\\\n)*(?:#[^\n]*)?")
_OPERATOR = re.compile(r"&&|\|\||;;|[;|()\n]|&(?!>)")
_RESERVED = re.compile(
    r"(?:if|then|elif|else|fi|for|in|while|until|do|done|case|esac|function|[{}!]|\[\[)"
    r"(?=[ \t\n;&|()<>]|\Z)"
)
_REDIRECTION = re.compile(r"([0-9]*)(<<<|<<-?|&>>?|[<>]&|<>|>>|>\||[<>])")
_FUNCTION = re.compile(r"([A-Za-z_][\w.:-]*)[ \t]*\([ \t]*\)", re.ASCII)
_NAME = re.compile(r"[A-Za-z_]\w*|[0-9@*#?$!-]", re.ASCII)
_BRACED = re.compile(r"\{(\w+|[@*#?$!-])(:?[-+=?]|##?|%%?|)", re.ASCII)
_BARE = re.compile(r"""[^ \t\n;&|()<>\\'"$`]+""")
_IN_QUOTES = re.compile(r'[^\\"$`]+')
_IN_BRACES = re.compile(r"""[^}\\'"$`]+""")
_SINGLE_QUOTED = re.compile(r"'([^']*)'")
_BACKQUOTED = re.compile(r"`((?:[^\\`]|\\.)*)`", re.DOTALL)
_ARITHMETIC = re.compile(r"\(\((?:[^()]|\([^()]*\))*\)\)")
_BASH_TEST = re.compile(r".*?\]\]", re.DOTALL)
_BASH_ARRAY = re.compile(r"(?<==)\([^)]*\)")


class Text(NamedTuple):
    """Literal text in a word."""

    text: str
    is_quoted: bool


class Variable(NamedTuple):
    """`$name`, or `${name OPERATOR operand}`."""

    name: str
    operator: str
    operand: "Word"
    is_quoted: bool


class Output(NamedTuple):
    """A command substitution: `$(body)`."""

    body: "Block"
    is_quoted: bool


class Redirection(NamedTuple):
    operator: str  # such as `>>`
    target: "Word"


class Simple(NamedTuple):
    """A simple command: a program and its arguments, or assignments."""

    words: list["Word"]
    output: Redirection | None  # where its standard output is redirected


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
    """A `while` or an `until` loop."""

    condition: "Block"
    body: "Block"


class Case(NamedTuple):
    word: "Word"
    arms: list[tuple[list["Word"], "Block"]]


class ShellFunction(NamedTuple):
    name: str
    body: "Command"


class Group(NamedTuple):
    """Commands in braces, or in parentheses for a subshell."""

    body: "Block"
    is_subshell: bool


Word: TypeAlias = list[Text | Variable | Output]
Command: TypeAlias = Simple | Pipeline | Chain | If | For | While | Case | ShellFunction | Group
Block: TypeAlias = list[Command]


class _UnreadableError(Exception):
    pass


def parse(text: str, depth: int = 0) -> Block:
    """Returns the commands of a script. `depth` is the nesting level at which the text stands.

    Like a shell, this keeps the commands that come before a syntax error.
    """
    found: Block = []
    with contextlib.suppress(_UnreadableError):
        for command in _Parser(text, depth).commands():
            found.append(command)
    return found


class _Parser:
    """A recursive-descent parser. `_at` is its position in the text."""

    def __init__(self, text: str, depth: int) -> None:
        self._text = text
        self._at = 0
        self._depth = depth
        self._here_documents: list[str] = []  # the closing line of each that is still to come

    def _match(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if match := pattern.match(self._text, self._at):
            self._at = match.end()
        return match

    def _require(self, pattern: re.Pattern[str]) -> re.Match[str]:
        if match := self._match(pattern):
            return match
        raise _UnreadableError

    def _peek(self) -> str:
        """Returns the operator or reserved word that comes next, or an empty string for other
        words.
        """
        self._match(_BLANK)
        if self._at >= len(self._text):
            return _END
        match = _OPERATOR.match(self._text, self._at) or _RESERVED.match(self._text, self._at)
        return match[0] if match else ""

    def _accept(self, *tokens: str) -> str:
        """Consumes and returns the next token if it is one of `tokens`, or returns an empty
        string.
        """
        token = self._peek()
        if token not in tokens:
            return ""
        self._at += len(token)
        while token == "\n" and self._here_documents:
            last = re.compile(rf"(?m)^\t*{re.escape(self._here_documents.pop(0))}$\n?")
            found = last.search(self._text, self._at)
            self._at = found.end() if found else len(self._text)
        return token

    def _expect(self, token: str) -> None:
        if not self._accept(token):
            raise _UnreadableError

    def _skip(self, *tokens: str) -> None:
        while self._accept(*tokens):
            pass

    @contextlib.contextmanager
    def _nested(self) -> Iterator[None]:
        """Counts one level of nesting.

        We need a limit of our own, because Python's differs between versions and would change the
        image.
        """
        self._depth += 1
        if self._depth > _DEEPEST:
            raise _UnreadableError
        yield
        self._depth -= 1

    def commands(self) -> Iterator[Command]:
        self._skip("\n")
        while self._peek() not in _CLOSERS:
            yield self._chain()
            self._skip("\n", ";", "&")

    def _block(self, closer: str) -> Block:
        body = list(self.commands())
        self._expect(closer)
        return body

    def _chain(self) -> Command:
        first, rest = self._pipeline(), []
        while operator := self._accept("&&", "||"):
            self._skip("\n")
            rest.append((operator, self._pipeline()))
        return Chain(first, rest) if rest else first

    def _pipeline(self) -> Command:
        is_negated = bool(self._accept("!"))
        stages = [self._command()]
        while self._accept("|"):
            self._skip("\n")
            stages.append(self._command())
        return Pipeline(stages, is_negated) if is_negated or stages[1:] else stages[0]

    def _command(self) -> Command:
        if not self._peek() and not _FUNCTION.match(self._text, self._at):
            return self._simple()
        with self._nested():
            command = self._compound()
        while self._redirection():
            pass
        return command

    def _compound(self) -> Command:
        match self._accept("if", "for", "while", "until", "case", "{", "(", "[[", "function"):
            case "if":
                return self._if()
            case "for":
                return self._for()
            case "while" | "until":
                return While(self._block("do"), self._block("done"))
            case "case":
                return self._case()
            case "{":
                return Group(self._block("}"), is_subshell=False)
            case "(":
                return Group(self._block(")"), is_subshell=True)
            case "[[":
                self._require(_BASH_TEST)
                return Simple([[Text(UNKNOWN, True)]], None)
            case "function":
                self._peek()
                declared = self._match(_FUNCTION)
                name = declared[1] if declared else self._require(_BARE)[0]
            case _:
                name = self._require(_FUNCTION)[1]
        self._skip("\n")
        return ShellFunction(name, self._command())

    def _if(self) -> If:
        condition, body = self._block("then"), list(self.commands())
        if self._accept("elif"):
            with self._nested():
                return If(condition, body, [self._if()])
        self._accept("else")
        return If(condition, body, self._block("fi"))

    def _for(self) -> For:
        self._peek()
        name = self._require(_NAME)[0]
        self._skip("\n")
        words: list[Word] = [[Variable("@", "", [], True)]]
        if self._accept("in"):
            words = []
            while self._peek() not in (";", "\n"):
                words.append(self._word())
        self._skip(";", "\n")
        self._expect("do")
        return For(name, words, self._block("done"))

    def _case(self) -> Case:
        case = Case(self._word(), [])
        self._skip("\n")
        self._expect("in")
        self._skip("\n")
        while not self._accept("esac"):
            self._accept("(")
            patterns = [self._word()]
            while self._accept("|"):
                patterns.append(self._word())
            self._expect(")")
            case.arms.append((patterns, list(self.commands())))
            self._skip(";;", "\n")
        return case

    def _simple(self) -> Simple:
        words, output = [], None
        while self._peek() != _END and not _OPERATOR.match(self._text, self._at):
            if redirection := self._redirection():
                if redirection.operator.startswith((">", "&>")):
                    output = redirection
            else:
                words.append(self._word())
                if self._match(_BASH_ARRAY):
                    words[-1].append(Text(UNKNOWN, True))
        return Simple(words, output)

    def _redirection(self) -> Redirection | None:
        self._match(_BLANK)
        if not (match := self._match(_REDIRECTION)):
            return None
        target: Word = [Text(UNKNOWN, True)]
        if self._accept("("):  # bash's <(command)
            with self._nested():
                self._block(")")
        elif not self._text.startswith("<(", self._at):
            target = self._word()
            if match[2] in ("<<", "<<-"):
                self._here_documents.append("".join(p.text for p in target if isinstance(p, Text)))
        return Redirection(match[0].removeprefix("1"), target)

    def _word(self) -> Word:
        self._match(_BLANK)
        if word := self._parts(_BARE, is_quoted=False):
            return word
        raise _UnreadableError

    def _parts(self, plain: re.Pattern[str], *, is_quoted: bool) -> Word:
        parts: Word = []
        while True:
            if match := self._match(plain):
                parts.append(Text(match[0], is_quoted))
            first = self._text[self._at : self._at + 1]
            if first == "\\":
                parts += self._escaped(is_quoted)
            elif first == "'":
                parts.append(Text(self._require(_SINGLE_QUOTED)[1], True))
            elif first == '"' and plain is not _IN_QUOTES:
                self._at += 1
                parts += self._parts(_IN_QUOTES, is_quoted=True) or [Text("", True)]
                self._close('"')
            elif first in ("$", "`"):
                with self._nested():
                    parts.append(self._expansion(is_quoted))
            else:
                return parts

    def _close(self, character: str) -> None:
        if not self._text.startswith(character, self._at):
            raise _UnreadableError
        self._at += 1

    def _escaped(self, is_quoted: bool) -> Word:
        character = self._text[self._at + 1 : self._at + 2]
        self._at += 2
        if character == "\n":
            return []
        keeps_backslash = is_quoted and character not in '$`"\\'
        return [Text(f"\\{character}" if keeps_backslash else character, True)]

    def _expansion(self, is_quoted: bool) -> Text | Variable | Output:
        if self._text[self._at] == "`":
            inner = re.sub(r"\\([$`\\])", r"\1", self._require(_BACKQUOTED)[1])
            return Output(parse(inner, self._depth), is_quoted)
        self._at += 1
        if self._match(_ARITHMETIC):
            return Text(UNKNOWN, True)
        if self._text.startswith("(", self._at):
            self._at += 1
            return Output(self._block(")"), is_quoted)
        if braced := self._match(_BRACED):
            is_pattern = braced[2].startswith(("#", "%"))
            operand = self._parts(_IN_BRACES, is_quoted=is_quoted and not is_pattern)
            self._close("}")
            if operand and not braced[2]:  # such as ${#name} or bash's ${name/a/b}
                return Text(UNKNOWN, True)
            return Variable(braced[1], braced[2], operand, is_quoted)
        name = self._match(_NAME)
        return Variable(name[0], "", [], is_quoted) if name else Text("$", True)
