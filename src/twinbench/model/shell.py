"""Parses a benchmark's shell script, to find text that does not do what it seems to.

A timed script always runs exactly as it was typed. The parser is needed for checks around it, which
must know what is a command and what is quoted data:

- guest/pipelines.py adds traps to the pipelines of untimed steps and of the trial run.
- `dash_difference` finds syntax that Debian's shell would misread, often with no error.
- `checked` refuses invisible characters that change a script's meaning.
- `essence` lets two scripts compare as equal if only meaningless white space differs.

image/scripts/parser.py cannot do this job. It reads packages' install scripts for the composer, so
it is frozen: any change to it could change a lock's hash. The libraries do not fit either. bashlex
0.18 rejects `case` and `$((...))`, and is under the GPL. libdash has no wheel for Windows on Arm.
tree-sitter-bash 0.25 misreads valid here-documents, such as `cat <<E; ls`.

The parser follows the POSIX grammar, with the additions that busybox's ash accepts. It does not
validate a script, since the guest's shell does that.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from twinbench.core.errors import BadValueError

_BLANK = re.compile(r"(?:[ \t]|\\\n)*(?:#[^\n]*)?")
_REDIRECTION = re.compile(r"\d*(<<<|<<-?|[<>]&|<>|>>|>\||[<>](?!\())")
_OPERATOR = re.compile(r"&&|\|\||;;|[;&|()\n]")
_WORD_END = re.compile(r"[ \t\n;&|()]|[<>](?!\()|\Z")
_KEYWORD = re.compile(r"([a-z]+|[{}!]|\[\[)(?=[ \t\n;&|()<>]|\Z)")
_CLOSERS = ("then", "elif", "else", "fi", "do", "done", "esac", "}", ")", ";;", "")
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=")


# Syntax that works in bash and in Alpine's shell (busybox ash), but not in Debian's (dash). Each
# key is a pattern for text outside quotes, and its value is what to write instead.
_NOT_IN_DASH = {
    r"(?<![<>&])&>>?": "`>FILE 2>&1`",
    r">& *(?![ \d$-])": "`>FILE 2>&1`",
    r"<<<": "`printf '%s\\n' TEXT | COMMAND`",
    r"[<>]\(": "a temporary file",
    r"(?<![^\s;&|(])\[\[(?=\s)": "`[ ... ]`",
    r"\$'": "`printf`",
}
# The same for expansions, which also happen between double quotes.
_NOT_EXPANDED_BY_DASH = {
    r"\$\{?(?:RANDOM|EPOCHSECONDS|EPOCHREALTIME)\b": "a program such as `shuf` or `date`",
    r"\$\{\w+(?:/|:[ \d$])": "a program such as `sed` or `cut`",
}


@dataclass
class ShellCommand:
    """One command of a script, with its position in the text.

    It may be a compound command such as a loop. The commands inside that are listed separately.
    """

    start: int
    end: int = 0
    keyword: str = ""  # the first word of a compound command, or "" for a simple one
    words: list[str] = field(default_factory=list)  # as typed, without assignments or redirections
    function: str = ""  # the name of the shell function that contains it, if any
    is_piped: bool = False  # its output goes to the next command of a pipeline
    is_tested: bool = False  # the script expects that it may fail, as in `if` or before `||`
    is_background: bool = False


class ParsedScript(NamedTuple):
    """What `scan` found in a script."""

    # In the order in which they start. Commands in backquotes or here-documents are left out.
    commands: list[ShellCommand]
    # The positions of quoted text and here-documents, and of all text after a syntax problem.
    data: list[range]
    # Where each line ends that would close a here-document if it had no trailing blanks.
    padded_delimiters: list[int]
    problem: str  # why the script is not understood; it then has no `commands`


def scan(script: str) -> ParsedScript:
    """Parses a script. It does not raise for a syntax error, but returns it as the `problem`."""
    return _CommandFinder(script).scan()


def checked(script: str) -> str:
    """Returns the script, or raises BadValueError if an invisible character changes its meaning."""
    lines = list(_lines(script))
    starts_in_data = [False, *(line.ends_in_data for line in lines)]
    for number, line in enumerate(lines, 1):
        if line.is_padded_delimiter:
            cause = "has a space or tab after the word that should end the here-document"
        elif line.ends_in_data:
            continue
        elif re.search(r"(^|\s)\\[ \t]+$", line.text):
            cause = "has a space or tab after the backslash that should continue it"
        elif re.match(r"[ \t]*\xa0", line.text) and not starts_in_data[number - 1]:
            cause = "starts with a no-break space, which the shell takes as part of a word"
        else:
            continue
        raise BadValueError(f"line {number} of the script {cause}", "Remove that character.")
    return script


def essence(script: str) -> str:
    """Returns the script without the trailing white space that the shell ignores."""
    lines = (
        line.text if line.ends_in_data else re.sub(r"(?<![\\ \t])[ \t]+$", "", line.text)
        for line in _lines(script)
    )
    return "\n".join(lines).strip()


def dash_difference(script: str) -> tuple[str, str] | None:
    """Returns a piece of the script that dash reads differently from ash, and a replacement.

    Returns None if both shells read the script alike.
    """
    found = scan(script)
    literal = [part for part in found.data if not script.startswith('"', part.start)]
    for patterns, skipped in ((_NOT_IN_DASH, found.data), (_NOT_EXPANDED_BY_DASH, literal)):
        for pattern, remedy in patterns.items():
            if match := re.search(pattern, _code_only(script, skipped)):
                return match[0].strip(), remedy
    for command in found.commands:
        program, *arguments = command.words or [""]
        if program == "source":
            return "source", "`.`"
        if command.keyword == "function" and script.startswith("function", command.start):
            return "function", "`NAME() { ...; }`"
        if program in ("[", "test") and "==" in arguments:
            return "==", "`=`"
        if program == "echo" and re.match(r"-n?[eE]\b|.*\\[abcfnrtv0]", " ".join(arguments)):
            return " ".join(command.words[:2]), "`printf`"
    return None


def refuse_placeholders(script: str, variables: Iterable[str], vm_keys: Iterable[str]) -> None:
    """Raises BadValueError if the script has {NAME} for one of these variables or VM settings.

    hyperfine replaces such a placeholder, so its users may expect that. twinbench does not.
    """
    named = set(re.findall(r"(?<![$\\])\{([\w.]+)\}", script))
    for name in sorted(named.intersection(variables)):
        raise BadValueError(
            f"{{{name}}} in a command is not replaced by its value",
            f"Write ${{{name}}}, since {name} is a variable in the guest. Put the command in "
            "single quotes, so that your own shell leaves it alone.",
        )
    for name in sorted(named.intersection(vm_keys)):
        raise BadValueError(
            f"{{{name}}} in a command is not replaced by its value",
            f"{name} is a `vm` setting, and not a variable. The command can ask the guest for it, "
            "as $(nproc) does for the processors.",
        )


class _Line(NamedTuple):
    text: str
    ends_in_data: bool  # in a here-document or between quotes
    is_padded_delimiter: bool  # only trailing blanks keep it from closing a here-document


def _lines(script: str) -> Iterator[_Line]:
    found, end = scan(script), -1
    for line in script.split("\n"):
        end += len(line) + 1
        yield _Line(line, any(end in data for data in found.data), end in found.padded_delimiters)


def _code_only(script: str, data: list[range]) -> str:
    """Returns the script with `_` for comments, escaped characters and the inside of data."""
    letters = list(script)
    for part in data:
        for at in range(part.start + 1, min(part.stop - 1, len(letters))):
            letters[at] = "_"
    return re.sub(r"(?s:\\.)|(?<!\S)#.*", "_", "".join(letters))


class _NotUnderstoodError(ValueError):
    pass


class _CommandFinder:
    """A recursive-descent parser that lists commands and data, and builds no tree."""

    def __init__(self, text: str) -> None:
        self._commands: list[ShellCommand] = []
        self._data: list[range] = []
        self._padded_delimiters: list[int] = []
        self._text = text
        self._at = 0
        self._function = ""
        # A pattern for the closing line of each here-document that starts on the next line.
        self._pending_delimiters: list[str] = []

    def scan(self) -> ParsedScript:
        try:
            self._sequence("")
        except (_NotUnderstoodError, RecursionError) as error:
            problem = "it is nested too deeply" if isinstance(error, RecursionError) else str(error)
            rest = range(self._at, len(self._text) + 1)
            return ParsedScript([], [*self._data, rest], self._padded_delimiters, problem)
        return ParsedScript(self._commands, self._data, self._padded_delimiters, "")

    def _consume(self, pattern: re.Pattern[str] | str) -> str:
        """Moves past the pattern if it matches here. Returns the matched text, or ""."""
        match = re.compile(pattern).match(self._text, self._at)
        self._at = match.end() if match else self._at
        return match[0] if match else ""

    def _peek(self) -> str:
        """Skips blanks. Returns the next operator or possible keyword, "word", or "" at the end."""
        self._consume(_BLANK)
        match = _OPERATOR.match(self._text, self._at) or _KEYWORD.match(self._text, self._at)
        if match:
            return match[0]
        return "word" if self._at < len(self._text) else ""

    def _accept(self, *tokens: str) -> str:
        """Moves past the next token and returns it, if it is one of these. Otherwise returns ""."""
        token = self._peek()
        if token not in tokens:
            return ""
        self._at += len(token)
        while token == "\n" and self._pending_delimiters:
            self._skip_here_document(self._pending_delimiters.pop(0))
        return token

    def _skip_here_document(self, last_line: str) -> None:
        start, end = self._at, len(self._text) + 1
        for line in re.compile(rf"(?m)^{last_line}([ \t]*)$").finditer(self._text, start):
            if not line[1]:
                end = line.end()
                break
            self._padded_delimiters.append(line.end())
        self._data.append(range(start, end))
        self._at = min(end + 1, len(self._text))

    def _expect(self, *tokens: str) -> str:
        if self._peek() not in tokens:
            raise self._error()
        return self._accept(*tokens)

    def _error(self) -> _NotUnderstoodError:
        line = self._text.count("\n", 0, self._at) + 1
        return _NotUnderstoodError(f"line {line} is not understood")

    def _skip_line_breaks(self) -> None:
        while self._accept("\n"):
            pass

    def _mark_tested(self, first: int, last: int | None = None) -> None:
        for command in self._commands[first:last]:
            command.is_tested = True

    def _sequence(self, *closers: str) -> str:
        """Parses commands up to one of the closing tokens, and returns that token."""
        self._skip_line_breaks()
        while self._peek() not in _CLOSERS:
            first = len(self._commands)
            self._and_or()
            if self._accept("&", ";") == "&":
                for command in self._commands[first:]:
                    command.is_background = True
            self._skip_line_breaks()
        return self._expect(*closers)

    def _condition(self, closer: str) -> None:
        first = len(self._commands)
        self._sequence(closer)
        self._mark_tested(first)

    def _and_or(self) -> None:
        first = len(self._commands)
        self._pipeline()
        while operator := self._accept("&&", "||"):
            self._skip_line_breaks()
            right = len(self._commands)
            self._pipeline()
            if operator == "||" and not any(map(_passes_failure_on, self._commands[right:])):
                self._mark_tested(first, right)

    def _pipeline(self) -> None:
        first, is_negated = len(self._commands), self._accept("!")
        command = self._command()
        while self._accept("|"):
            command.is_piped = True
            self._skip_line_breaks()
            command = self._command()
        if is_negated:
            self._mark_tested(first)

    def _command(self) -> ShellCommand:
        self._peek()
        command = ShellCommand(self._at, function=self._function)
        self._commands.append(command)
        starters = ("(", "{", "if", "while", "until", "for", "case", "function", "[[")
        command.keyword = self._accept(*starters)
        if command.keyword:
            self._compound(command.keyword)
        command.end = self._at
        while self._peek() and not _OPERATOR.match(self._text, self._at):
            if command.keyword and not _REDIRECTION.match(self._text, self._at):
                break
            self._word_or_redirection(command)
            command.end = self._at
        if len(command.words) == 1 and self._accept("("):
            self._expect(")")
            command.keyword = "function"
            self._function_body(command.words.pop())
            command.end = self._at
        if command.end == command.start:
            raise self._error()
        return command

    def _word_or_redirection(self, command: ShellCommand) -> None:
        redirection = self._consume(_REDIRECTION)
        self._consume(_BLANK)
        word = self._word()
        if re.fullmatch(r"\d*<<-?", redirection):
            indent = r"\t*" if redirection.endswith("-") else ""
            last = re.escape(re.sub(r"""['"\\]""", "", word))
            self._pending_delimiters.append(indent + last)
        elif not redirection and (command.words or not _ASSIGNMENT.match(word)):
            command.words.append(word)

    def _function_body(self, name: str) -> None:
        outer, self._function = self._function, name
        self._skip_line_breaks()
        self._command()
        self._function = outer

    def _compound(self, keyword: str) -> None:
        if keyword in ("(", "{"):
            self._sequence(")" if keyword == "(" else "}")
        elif keyword == "if":
            closer = "elif"
            while closer == "elif":
                self._condition("then")
                closer = self._sequence("elif", "else", "fi")
            if closer == "else":
                self._sequence("fi")
        elif keyword in ("while", "until"):
            self._condition("do")
            self._sequence("done")
        elif keyword == "for":
            self._word()
            self._skip_line_breaks()
            if self._accept("in"):
                while self._peek() not in (";", "\n"):
                    self._word()
            self._accept(";")
            self._skip_line_breaks()
            self._expect("do")
            self._sequence("done")
        elif keyword == "case":
            self._case()
        elif keyword == "function":
            name = self._word()
            if self._accept("("):
                self._expect(")")
            self._function_body(name)
        elif not self._consume(r"(?s).*?\s\]\]"):
            raise self._error()

    def _case(self) -> None:
        self._word()
        self._skip_line_breaks()
        self._expect("in")
        self._skip_line_breaks()
        while not self._accept("esac"):
            self._accept("(")
            self._word()
            while self._accept("|"):
                self._word()
            self._expect(")")
            if self._sequence(";;", "esac") == "esac":
                return
            self._skip_line_breaks()

    def _word(self) -> str:
        self._consume(_BLANK)
        start = self._at
        while not _WORD_END.match(self._text, self._at):
            if self._consume(r"[<>]\("):
                self._sequence(")")
            else:
                self._word_part(is_quoted=False)
        if self._at == start:
            raise self._error()
        return self._text[start : self._at]

    def _word_part(self, *, is_quoted: bool) -> None:
        """Moves past one character of a word, or one whole quoted string or expansion."""
        start = self._at
        if self._consume(r"(?s)\\.|\$\$"):
            return
        if backquoted := self._consume(r"(?s)`(?:[^`\\]|\\.)*`"):
            inner = scan(backquoted[1:-1]).data
            self._data += [
                range(start + 1 + one.start, min(start + 1 + one.stop, self._at)) for one in inner
            ]
            return
        if self._consume(r"\$\(\("):
            self._skip_to(")", is_quoted=True, opener="(")
            self._skip_to(")", is_quoted=True)
        elif self._consume(r"\$\("):
            self._sequence(")")
        elif self._consume(r"\$\{"):
            self._skip_to("}", is_quoted=is_quoted)
        elif self._consume('"'):
            self._data.append(range(start, len(self._text) + 1))  # if it is never closed
            index = len(self._data) - 1
            self._skip_to('"', is_quoted=True)
            self._data[index] = range(start, self._at)
        elif not is_quoted and self._consume(r"'[^']*'"):
            self._data.append(range(start, self._at))
        elif not self._consume(r"[^`]" if is_quoted else r"[^`']"):
            raise self._error()

    def _skip_to(self, closer: str, *, is_quoted: bool, opener: str = "") -> None:
        while not self._consume(re.escape(closer)):
            if opener and self._consume(re.escape(opener)):
                self._skip_to(closer, is_quoted=is_quoted, opener=opener)
            else:
                self._word_part(is_quoted=is_quoted)


def _passes_failure_on(command: ShellCommand) -> bool:
    """Returns whether this command after `||` still fails the script, as in `make || exit 1`."""
    return command.words[:1] in (["exit"], ["false"]) and command.words[1:] != ["0"]
