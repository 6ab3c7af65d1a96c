"""Finding text that makes a shell script do something else than it seems to."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from twinbench.core.errors import BadValueError

# --------------------------------------------------------------------------------------------------
# Where a shell script has commands and where data, and what it does with exit statuses.
#
# This follows the POSIX grammar, with the additions that busybox's ash accepts. It does not check a
# script: the guest's shell does that.


_BLANK = re.compile(r"(?:[ \t]|\\\n)*(?:#[^\n]*)?")
_REDIRECTION = re.compile(r"\d*(<<<|<<-?|[<>]&|<>|>>|>\||[<>](?!\())")
_OPERATOR = re.compile(r"&&|\|\||;;|[;&|()\n]")
_WORD_END = re.compile(r"[ \t\n;&|()]|[<>](?!\()|\Z")
_KEYWORD = re.compile(r"([a-z]+|[{}!]|\[\[)(?=[ \t\n;&|()<>]|\Z)")
_CLOSERS = ("then", "elif", "else", "fi", "do", "done", "esac", "}", ")", ";;", "")
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=")


class _NotUnderstoodError(ValueError):
    pass


@dataclass
class ShellCommand:
    """A simple command, or a compound one such as a loop. Commands within it are listed too."""

    start: int
    end: int = 0
    keyword: str = ""  # with which a compound command starts
    words: list[str] = field(default_factory=list)  # as typed, without assignments or redirections
    function: str = ""  # in whose body it stands
    is_piped: bool = False  # its output goes to the next command of a pipeline
    is_tested: bool = False  # the script expects that it may fail, as in `if` or before `||`
    is_background: bool = False


class Scan(NamedTuple):
    # In the order in which they start. Those in backquotes or here-documents are not found.
    commands: list[ShellCommand]
    data: list[range]  # quotations and here-documents, and all that follows a problem
    spoilt_ends: list[int]  # of lines that would end a here-document, but for blanks after the word
    problem: str  # why the script is not understood; it then has no `commands`


def scan(script: str) -> Scan:
    return _CommandFinder(script).scan()


class _CommandFinder:
    def __init__(self, text: str) -> None:
        self.found: list[ShellCommand] = []
        self._data: list[range] = []
        self._spoilt_ends: list[int] = []
        self._text = text
        self._at = 0
        self._function = ""
        self._documents: list[str] = []  # a pattern for the last line of each one that is to come

    def scan(self) -> Scan:
        try:
            self.sequence("")
        except (_NotUnderstoodError, RecursionError) as error:
            problem = "it is nested too deeply" if isinstance(error, RecursionError) else str(error)
            rest = range(self._at, len(self._text) + 1)
            return Scan([], [*self._data, rest], self._spoilt_ends, problem)
        return Scan(self.found, self._data, self._spoilt_ends, "")

    def _take(self, pattern: re.Pattern[str] | str) -> str:
        match = re.compile(pattern).match(self._text, self._at)
        self._at = match.end() if match else self._at
        return match[0] if match else ""

    def _peek(self) -> str:
        """The next operator or possible keyword, "" at the end, or else "word"."""
        self._take(_BLANK)
        match = _OPERATOR.match(self._text, self._at) or _KEYWORD.match(self._text, self._at)
        if match:
            return match[0]
        return "word" if self._at < len(self._text) else ""

    def _accept(self, *tokens: str) -> str:
        token = self._peek()
        if token not in tokens:
            return ""
        self._at += len(token)
        while token == "\n" and self._documents:
            self._document(self._documents.pop(0))
        return token

    def _document(self, last_line: str) -> None:
        start, end = self._at, len(self._text) + 1
        for line in re.compile(rf"(?m)^{last_line}([ \t]*)$").finditer(self._text, start):
            if not line[1]:
                end = line.end()
                break
            self._spoilt_ends.append(line.end())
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
        for command in self.found[first:last]:
            command.is_tested = True

    def sequence(self, *closers: str) -> str:
        """Commands up to one of the closing tokens, which it returns."""
        self._skip_line_breaks()
        while self._peek() not in _CLOSERS:
            first = len(self.found)
            self._and_or()
            if self._accept("&", ";") == "&":
                for command in self.found[first:]:
                    command.is_background = True
            self._skip_line_breaks()
        return self._expect(*closers)

    def _condition(self, closer: str) -> None:
        first = len(self.found)
        self.sequence(closer)
        self._mark_tested(first)

    def _and_or(self) -> None:
        first = len(self.found)
        self._pipeline()
        while operator := self._accept("&&", "||"):
            self._skip_line_breaks()
            right = len(self.found)
            self._pipeline()
            if operator == "||" and not any(map(_gives_up, self.found[right:])):
                self._mark_tested(first, right)

    def _pipeline(self) -> None:
        first, is_negated = len(self.found), self._accept("!")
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
        self.found.append(command)
        starters = ("(", "{", "if", "while", "until", "for", "case", "function", "[[")
        command.keyword = self._accept(*starters)
        if command.keyword:
            self._compound(command.keyword)
        command.end = self._at
        while self._peek() and not _OPERATOR.match(self._text, self._at):
            if command.keyword and not _REDIRECTION.match(self._text, self._at):
                break
            self._part(command)
            command.end = self._at
        if len(command.words) == 1 and self._accept("("):
            self._expect(")")
            command.keyword = "function"
            self._function_body(command.words.pop())
            command.end = self._at
        if command.end == command.start:
            raise self._error()
        return command

    def _part(self, command: ShellCommand) -> None:
        redirection = self._take(_REDIRECTION)
        self._take(_BLANK)
        word = self._word()
        if re.fullmatch(r"\d*<<-?", redirection):
            indent = r"\t*" if redirection.endswith("-") else ""
            last = re.escape(re.sub(r"""['"\\]""", "", word))
            self._documents.append(indent + last)
        elif not redirection and (command.words or not _ASSIGNMENT.match(word)):
            command.words.append(word)

    def _function_body(self, name: str) -> None:
        outer, self._function = self._function, name
        self._skip_line_breaks()
        self._command()
        self._function = outer

    def _compound(self, keyword: str) -> None:
        if keyword in ("(", "{"):
            self.sequence(")" if keyword == "(" else "}")
        elif keyword == "if":
            closer = "elif"
            while closer == "elif":
                self._condition("then")
                closer = self.sequence("elif", "else", "fi")
            if closer == "else":
                self.sequence("fi")
        elif keyword in ("while", "until"):
            self._condition("do")
            self.sequence("done")
        elif keyword == "for":
            self._word()
            self._skip_line_breaks()
            if self._accept("in"):
                while self._peek() not in (";", "\n"):
                    self._word()
            self._accept(";")
            self._skip_line_breaks()
            self._expect("do")
            self.sequence("done")
        elif keyword == "case":
            self._case()
        elif keyword == "function":
            name = self._word()
            if self._accept("("):
                self._expect(")")
            self._function_body(name)
        elif not self._take(r"(?s).*?\s\]\]"):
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
            if self.sequence(";;", "esac") == "esac":
                return
            self._skip_line_breaks()

    def _word(self) -> str:
        self._take(_BLANK)
        start = self._at
        while not _WORD_END.match(self._text, self._at):
            if self._take(r"[<>]\("):
                self.sequence(")")
            else:
                self._piece(is_quoted=False)
        if self._at == start:
            raise self._error()
        return self._text[start : self._at]

    def _piece(self, *, is_quoted: bool) -> None:
        """One character of a word, or one whole quotation or expansion."""
        start = self._at
        if self._take(r"(?s)\\.|\$\$"):
            return
        if backquoted := self._take(r"(?s)`(?:[^`\\]|\\.)*`"):
            inner = scan(backquoted[1:-1]).data
            self._data += [
                range(start + 1 + one.start, min(start + 1 + one.stop, self._at)) for one in inner
            ]
            return
        if self._take(r"\$\(\("):
            self._up_to(")", is_quoted=True, opener="(")
            self._up_to(")", is_quoted=True)
        elif self._take(r"\$\("):
            self.sequence(")")
        elif self._take(r"\$\{"):
            self._up_to("}", is_quoted=is_quoted)
        elif self._take('"'):
            self._data.append(range(start, len(self._text) + 1))  # if it is never closed
            index = len(self._data) - 1
            self._up_to('"', is_quoted=True)
            self._data[index] = range(start, self._at)
        elif not is_quoted and self._take(r"'[^']*'"):
            self._data.append(range(start, self._at))
        elif not self._take(r"[^`]" if is_quoted else r"[^`']"):
            raise self._error()

    def _up_to(self, closer: str, *, is_quoted: bool, opener: str = "") -> None:
        while not self._take(re.escape(closer)):
            if opener and self._take(re.escape(opener)):
                self._up_to(closer, is_quoted=is_quoted, opener=opener)
            else:
                self._piece(is_quoted=is_quoted)


def _gives_up(command: ShellCommand) -> bool:
    """After `||`, such a command makes the failure the script's own."""
    return command.words[:1] in (["exit"], ["false"]) and command.words[1:] != ["0"]


# --------------------------------------------------------------------------------------------------
# Finding text that makes a shell script do something else than it seems to.


# What Alpine's shell (busybox ash) takes as bash does, and Debian's (dash) does not. Each is a
# pattern for the text outside quotations, with the spelling that works in both.
_NOT_IN_DASH = {
    r"(?<![<>&])&>>?": "`>FILE 2>&1`",
    r">& *(?![ \d$-])": "`>FILE 2>&1`",
    r"<<<": "`printf '%s\\n' TEXT | COMMAND`",
    r"[<>]\(": "a temporary file",
    r"(?<![^\s;&|(])\[\[(?=\s)": "`[ ... ]`",
    r"\$'": "`printf`",
}
# The same for what a shell also expands between double quotes.
_NOT_EXPANDED_BY_DASH = {
    r"\$\{?(?:RANDOM|EPOCHSECONDS|EPOCHREALTIME)\b": "a program such as `shuf` or `date`",
    r"\$\{\w+(?:/|:[ \d$])": "a program such as `sed` or `cut`",
}


class _Line(NamedTuple):
    text: str
    ends_in_data: bool  # in a here-document or between quotes
    spoilt_end: bool  # it would end a here-document, but for blanks after it


def _lines(script: str) -> Iterator[_Line]:
    found, end = scan(script), -1
    for line in script.split("\n"):
        end += len(line) + 1
        yield _Line(line, any(end in data for data in found.data), end in found.spoilt_ends)


def essence(script: str) -> str:
    """The script without the white space that the shell ignores at the ends of lines."""
    lines = (
        line.text if line.ends_in_data else re.sub(r"(?<![\\ \t])[ \t]+$", "", line.text)
        for line in _lines(script)
    )
    return "\n".join(lines).strip()


def checked(script: str) -> str:
    """Refuses a character that nobody sees, and that makes the shell do something else."""
    lines = list(_lines(script))
    starts_in_data = [False, *(line.ends_in_data for line in lines)]
    for number, line in enumerate(lines, 1):
        if line.spoilt_end:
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


def dash_difference(script: str) -> tuple[str, str] | None:
    """The first piece of a script that dash and busybox's ash take differently, and what to write
    in its place. None if there is none."""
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


def _code_only(script: str, data: list[range]) -> str:
    """The script without its comments, its escaped characters and the inside of its data."""
    letters = list(script)
    for part in data:
        for at in range(part.start + 1, min(part.stop - 1, len(letters))):
            letters[at] = "_"
    return re.sub(r"(?s:\\.)|(?<!\S)#.*", "_", "".join(letters))


def refuse_placeholders(script: str, variables: Iterable[str], vm_keys: Iterable[str]) -> None:
    """hyperfine replaces {NAME} in a command. Here it would reach the program as it stands."""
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
            f"{name} is a setting of the VM, and no variable. Let the command ask the guest, as "
            "with $(nproc) for its processors.",
        )
