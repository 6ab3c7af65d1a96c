"""Following a shell script from top to bottom, and reporting each call of a program.

Nothing is run. `follow` tracks variables and conditions, and a `Listener` supplies the result of
each call. A status is True for success, False for failure, or None if only running the script could
tell. When a condition is None, every branch is followed, and its calls are marked as not certain.
"""

import contextlib
import operator
import re
from collections.abc import Callable, Iterable, Iterator
from fnmatch import fnmatchcase
from typing import NamedTuple, Protocol

from twinbench.image.scripts import parser
from twinbench.image.scripts.parser import UNKNOWN, Block, Output, Text, Variable, Word, parse

# The next limits bound the time and memory that a hostile script can use. Higher ones would follow
# more of an unusual script. All were chosen by judgement, and are frozen with composer 2.
_MOST_STEPS = 20_000  # commands followed in one script
_DEEPEST = 60  # nested blocks and function calls
_MOST_WORDS = 40  # arguments of one `test`
_LONGEST_VALUE = 16_384  # characters in a value, and arguments of a command
_LONGEST_TRIMMED = 256  # characters in the value or the pattern of ${name%pattern}

_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=", re.ASCII)
_DECLARATIONS = [[Text(name, False)] for name in ("local", "export", "readonly")]

_WILDCARD = re.compile(r"[*?]|\[.+\]")

_TEXT_COMPARISONS = {"=": operator.eq, "==": operator.eq, "!=": operator.ne}
_NUMBER_COMPARISONS = {
    f"-{name}": getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")
}


class Call(NamedTuple):
    """One call of a program. It is certain if the script would reach it in any case.

    Writing to a file is a call too: the program is `>` or `>>`, and the words are the path and the
    text.
    """

    program: str
    words: list[str]
    is_certain: bool


class Listener(Protocol):
    """The system that a script runs on, as far as the reader needs to know it."""

    def answer(self, call: Call) -> bool | str | None:
        """Handles a call. Returns its status, or its output if it succeeds and prints something."""

    def test_file(self, option: str, path: str) -> bool | None: ...

    def sourced(self, path: str) -> str:
        """Returns the text of a file that the script includes with `.` or `source`."""


class _Jump(Exception):
    """A change of control flow: `kind` is `return`, `break`, `continue` or `exit`.

    An `exit` with a failing status has the kind `failure`.
    """

    def __init__(self, kind: str, status: bool | None = True) -> None:
        self.kind = kind
        self.status = status


class _TooLongError(Exception):
    pass


def follow(text: str, arguments: list[str], variables: dict[str, str], listener: Listener) -> None:
    """Follows the script `text`, and reports each call to `listener`."""
    with contextlib.suppress(_Jump, _TooLongError):
        _Reader(arguments, variables, listener).block(parse(text))


class _Reader:
    def __init__(self, arguments: list[str], variables: dict[str, str], listener: Listener) -> None:
        self._listener = listener
        self._scope = _Scope(dict(variables), arguments, self._output_of)
        self._functions: dict[str, parser.Command] = {}
        self._hidden: dict[str, str] = {}  # the values that the current function's `local` hides
        self._printed: list[str] = []
        self._uncertain_depth = 0
        self._possible_jumps: set[str] = set()  # those that an uncertain branch may have made
        self._steps = 0
        self._depth = 0

    def block(self, block: Block) -> bool | None:
        status: bool | None = True
        self._depth += 1
        try:
            for command in block:
                self._steps += 1
                if self._steps > _MOST_STEPS or self._depth > _DEEPEST:
                    raise _TooLongError
                status = self._command(command)
        finally:
            self._depth -= 1
        return status

    def _uncertain_branch(self, block: Block) -> bool | None:
        """Follows a branch that may not be taken. The variables that it sets become unknown."""
        before, printed = dict(self._scope.variables), len(self._printed)
        self._uncertain_depth += 1
        try:
            return self.block(block)
        except _Jump as jump:
            if jump.kind != "failure":  # we assume that the installation succeeds
                self._possible_jumps.add(jump.kind)
            return None
        finally:
            self._uncertain_depth -= 1
            now = self._scope.variables
            now |= {name: UNKNOWN for name in {*before, *now} if before.get(name) != now.get(name)}
            if self._printed[printed:]:
                self._printed[printed:] = [UNKNOWN]

    def _command(self, command: parser.Command) -> bool | None:
        match command:
            case parser.Simple(words, None):
                return self._simple(words)
            case parser.Simple(words, parser.Redirection(operator, target)):
                status, text = self._capturing(lambda: self._simple(words))
                path = self._scope.text(target)
                self._listener.answer(Call(operator, [path, text], self._is_certain()))
                return status
            case parser.Pipeline([only], _):
                return _negated(self.block([only]))
            case parser.Pipeline(stages, _):
                self._subshell(stages)
                self._printed.append(UNKNOWN)
                return None
            case parser.Chain():
                return self._chain(command)
            case parser.If(condition, body, otherwise):
                if (status := self.block(condition)) is not None:
                    return self.block(body if status else otherwise)
                self._uncertain_branch(body)
                self._uncertain_branch(otherwise)
            case parser.Case():
                return self._case(command)
            case parser.For(name, words, body):
                self._for(name, self._scope.fields(words), body)
            case parser.While(condition, body):
                self._uncertain_branch([*condition, *body])
                self._possible_jumps -= {"break", "continue"}
            case parser.ShellFunction(name, definition):
                self._functions[name] = definition
                return True
            case parser.Group(body, is_subshell):
                return self._subshell(body) if is_subshell else self.block(body)
        return None

    def _chain(self, chain: parser.Chain) -> bool | None:
        status = self.block([chain.first])
        for joint, command in chain.rest:
            goes_on_after = joint == "&&"
            if status is goes_on_after:
                status = self.block([command])
            elif status is None and self._uncertain_branch([command]) is (not goes_on_after):
                status = not goes_on_after  # true for either status of the earlier command
        return status

    def _case(self, case: parser.Case) -> bool | None:
        value, is_certain = self._scope.text(case.word), True
        for words, body in case.arms:
            matches = _any_of(
                None if UNKNOWN in value + pattern else fnmatchcase(value, pattern)
                for pattern in map(self._scope.pattern, words)
            )
            if matches and is_certain:
                return self.block(body)
            if matches is not False:
                is_certain = False
                self._uncertain_branch(body)
        return True if is_certain else None

    def _for(self, name: str, values: list[str], body: Block) -> None:
        for value in values:
            self._scope.variables[name] = value
            try:
                if UNKNOWN in value:
                    self._uncertain_branch(body)
                else:
                    self.block(body)
            except _Jump as jump:
                if jump.kind == "break":
                    break
                if jump.kind != "continue":
                    raise
            self._possible_jumps.discard("continue")
        self._possible_jumps.discard("break")

    def _subshell(self, block: Block) -> bool | None:
        scope = self._scope
        saved = dict(scope.variables), scope.arguments, set(self._possible_jumps)
        try:
            return self.block(block)
        except _Jump as jump:
            return jump.status
        finally:
            scope.variables, scope.arguments, self._possible_jumps = saved

    def _is_certain(self) -> bool:
        return not self._uncertain_depth and not self._possible_jumps

    def _capturing(self, follow_body: Callable[[], bool | None]) -> tuple[bool | None, str]:
        """Calls `follow_body`, and returns its status and what it printed."""
        outer, self._printed = self._printed, []
        try:
            return follow_body(), "".join(self._printed)
        finally:
            self._printed = outer

    def _output_of(self, block: Block) -> str:
        return self._capturing(lambda: self._subshell(block))[1]

    def _simple(self, words: list[Word]) -> bool | None:
        if words and words[0] in _DECLARATIONS:
            return self._declare(words[1:], is_local=words[0] == _DECLARATIONS[0])
        start = next((at for at, word in enumerate(words) if not _assigned_name(word)), len(words))
        if fields := self._scope.fields(words[start:]):
            return self._call(fields[0], fields[1:])
        self._declare(words[:start], is_local=False)
        has_command = any(isinstance(part, parser.Output) for word in words for part in word)
        return None if has_command else True

    def _declare(self, words: list[Word], *, is_local: bool) -> bool:
        for word in words:
            name = _assigned_name(word) or self._scope.text(word)
            if is_local:
                self._hidden.setdefault(name, self._scope.variables.get(name, ""))
            if _assigned_name(word):
                text = self._scope.text(word)
                self._scope.variables[name] = text.removeprefix(f"{name}=")
        return True

    def _call(self, program: str, words: list[str]) -> bool | None:
        if program in self._functions:
            return self._returning(lambda: self._function(program, words))
        scope = self._scope
        match [program, *words]:
            case [":" | "true" | "trap" | "umask", *_] | ["cat", "/dev/null"]:
                pass
            case ["false"]:
                return False
            case ["[", *operands, "]"] | ["test", *operands]:
                return _evaluate_test(operands, self._listener.test_file)
            case ["echo", *rest] if any("\\" in word for word in rest):  # shells differ on these
                self._printed.append(UNKNOWN)
            case ["echo", "-n", *rest]:
                self._printed.append(" ".join(rest))
            case ["echo", *rest]:
                self._printed.append(" ".join(rest) + "\n")
            case ["exit" | "return" | "break" | "continue", *rest]:
                status = rest == ["0"] if rest and UNKNOWN not in rest[0] else None
                raise _Jump("failure" if program == "exit" and status is False else program, status)
            case ["set", "--", *rest]:
                scope.arguments = rest
            case ["shift", *rest]:
                count = int(rest[0]) if re.fullmatch(r"[0-9]", "".join(rest[:1])) else 1
                scope.arguments = scope.arguments[count:]
            case ["unset", *names]:
                scope.variables = {k: v for k, v in scope.variables.items() if k not in names}
            case ["read" | "getopts", *names]:
                scope.variables |= dict.fromkeys(names, UNKNOWN)
                return None
            case ["." | "source", path, *_]:
                return self._returning(lambda: self.block(parse(self._listener.sourced(path))))
            case ["eval", *rest]:
                return self.block(parse(" ".join(rest)))
            case _:
                return self._program(program, words)
        return True

    def _program(self, program: str, words: list[str]) -> bool | None:
        if program.startswith("db_"):  # a question to the user, through debconf
            self._scope.variables["RET"] = UNKNOWN
        answer = self._listener.answer(Call(program.rpartition("/")[2], words, self._is_certain()))
        if isinstance(answer, str):
            self._printed.append(f"{answer}\n")
            return True
        if answer is None:
            self._printed.append(UNKNOWN)
        return answer

    def _function(self, name: str, arguments: list[str]) -> bool | None:
        saved = self._scope.arguments, self._hidden
        self._scope.arguments, self._hidden = arguments, {}
        try:
            return self.block([self._functions[name]])
        finally:
            self._scope.variables |= self._hidden
            self._scope.arguments, self._hidden = saved

    def _returning(self, follow_body: Callable[[], bool | None]) -> bool | None:
        """Follows a function or an included file, as far as its `return`."""
        outer = self._possible_jumps & {"return"}
        try:
            status = follow_body()
        except _Jump as jump:
            if jump.kind != "return":
                raise
            status = jump.status
        may_have_returned = "return" in self._possible_jumps
        self._possible_jumps = self._possible_jumps - {"return"} | outer
        return None if may_have_returned else status


def _assigned_name(word: Word) -> str:
    """Returns the variable that a word assigns to, or an empty string if it is no assignment."""
    first = word[0]
    found = isinstance(first, Text) and not first.is_quoted and _ASSIGNMENT.match(first.text)
    return found[1] if found else ""


class _Scope:
    """A script's variables and arguments, and the expansion of words with them.

    A variable that nothing has set is empty. `output_of` gives the output of a command
    substitution.
    """

    def __init__(
        self, variables: dict[str, str], arguments: list[str], output_of: Callable[[Block], str]
    ) -> None:
        self.variables = variables
        self.arguments = arguments
        self._output_of = output_of

    def text(self, word: Word) -> str:
        """Expands a word as in an assignment: to one value, whatever spaces it holds."""
        return _bounded("".join(piece.text for piece in self._pieces(word)))

    def pattern(self, word: Word) -> str:
        """Expands a word to a pattern for `fnmatchcase`, in which quoted parts are literal."""
        return "".join(
            re.sub(r"[*?[]", r"[\g<0>]", text) if is_quoted else text
            for text, is_quoted in self._pieces(word)
        )

    def fields(self, words: list[Word]) -> list[str]:
        """Expands words to a command's arguments. An argument with a wildcard becomes unknown."""
        return [_bounded(field) for word in words for field in self._fields(word)][:_LONGEST_VALUE]

    def _fields(self, word: Word) -> list[str]:
        match word:
            case [Variable("@", "", _, True)]:
                return self.arguments
        fields: list[str | None] = [None]
        for text, is_quoted in self._pieces(word):
            for number, part in enumerate([text] if is_quoted else re.split(r"[ \t\n]+", text)):
                if number:
                    fields.append(None)
                if part or is_quoted:
                    is_wild = not is_quoted and _WILDCARD.search(part)
                    fields[-1] = (fields[-1] or "") + (UNKNOWN if is_wild else part)
        return [field for field in fields if field is not None]

    def _pieces(self, word: Word) -> Iterator[Text]:
        for part in word:
            if isinstance(part, Text):
                yield part
            elif isinstance(part, Output):
                yield Text(_bounded(self._output_of(part.body)).rstrip("\n"), part.is_quoted)
            else:
                yield Text(self._substituted(part), part.is_quoted)

    def _value(self, name: str) -> str | None:
        if name in ("@", "*"):
            return _bounded(" ".join(self.arguments))
        if name == "#":
            return str(len(self.arguments))
        if re.fullmatch(r"[1-9][0-9]?", name):
            return self.arguments[int(name) - 1] if int(name) <= len(self.arguments) else None
        return self.variables.get(name) if name.isidentifier() else UNKNOWN

    def _substituted(self, variable: Variable) -> str:
        name, operator, operand, _ = variable
        value = self._value(name)
        if not operator or operator.endswith("?"):
            return value or ""
        if value and UNKNOWN in value:
            return UNKNOWN
        if operator.startswith(("#", "%")):
            return _trimmed(value or "", operator, self.pattern(operand))
        is_set = bool(value) if operator.startswith(":") else value is not None
        if operator.endswith("+"):
            return self.text(operand) if is_set else ""
        if not is_set:
            value = self.text(operand)
            if operator.endswith("="):
                self.variables[name] = value
        return value or ""


def _bounded(text: str) -> str:
    return text if len(text) <= _LONGEST_VALUE else UNKNOWN


def _trimmed(value: str, operator: str, pattern: str) -> str:
    """Removes a prefix or a suffix, as `${value#pattern}` and `${value%pattern}` do."""
    if UNKNOWN in pattern or max(len(value), len(pattern)) > _LONGEST_TRIMMED:
        return UNKNOWN
    cuts = range(len(value) + 1)
    for cut in reversed(cuts) if operator in ("##", "%") else cuts:
        head, tail = value[:cut], value[cut:]
        removed, kept = (head, tail) if operator.startswith("#") else (tail, head)
        if fnmatchcase(removed, pattern):
            return kept
    return value


def _negated(status: bool | None) -> bool | None:
    return None if status is None else not status


def _any_of(statuses: Iterable[bool | None]) -> bool | None:
    """Returns the logical OR of statuses, in which None means unknown."""
    found = set(statuses)
    if True in found:
        return True
    return None if None in found else False


def _evaluate_test(words: list[str], test_file: Callable[[str, str], bool | None]) -> bool | None:
    """Returns the status of the shell's `test` with these arguments, or None if it is unknown.

    `test_file` answers the questions about files. It gets an option such as `-d`, and a path.
    """
    if len(words) > _MOST_WORDS or "(" in words:
        return None
    for joint in ("-o", "-a"):
        if joint in words[1:-1]:
            at = words.index(joint, 1)
            sides = [
                _evaluate_test(words[:at], test_file),
                _evaluate_test(words[at + 1 :], test_file),
            ]
            return _any_of(sides) if joint == "-o" else _negated(_any_of(map(_negated, sides)))
    if any(UNKNOWN in word for word in words):
        return None
    match words:
        case []:
            return False
        case [text] | ["-n", text]:
            return text != ""
        case ["-z", text]:
            return text == ""
        case [left, sign, right] if sign in _TEXT_COMPARISONS:
            return bool(_TEXT_COMPARISONS[sign](left, right))
        case [left, sign, right] if sign in _NUMBER_COMPARISONS:
            are_numbers = all(re.fullmatch(r"-?[0-9]{1,18}", side) for side in (left, right))
            return bool(_NUMBER_COMPARISONS[sign](int(left), int(right))) if are_numbers else None
        case ["!", *rest]:
            return _negated(_evaluate_test(rest, test_file))
        case [option, path]:
            return test_file(option, path)
    return None
