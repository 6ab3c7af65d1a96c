"""The two ways in which wsl.exe splits its command line."""

import re


def take_word(line, quotes=False):
    """Split off one top-level word. Quotes stay in it, and group only if `quotes` is set."""
    word = re.match(r'"[^"]*"|[^ \t]*' if quotes else r"[^ \t]*", line)[0]
    return word, line[len(word) :].lstrip(" \t")


def to_argv(line):
    """Split like CommandLineToArgvW, where the first word knows no escapes."""
    first = re.match(r'"([^"]*)"?|([^ \t]*)', line)
    words = [first[1] or first[2] or ""]
    word, quoted = None, False
    for token in re.finditer(r'(\\*)("+)|.', line[first.end() :], re.DOTALL):
        if token[2]:
            slashes, escaped = divmod(len(token[1]), 2)
            # Every third quote of a run is literal; an opening quote further left counts.
            literal, left = divmod(quoted + len(token[2]) - escaped, 3)
            word = (word or "") + "\\" * slashes + '"' * (escaped + literal)
            quoted = left == 1
        elif quoted or token[0] not in " \t":
            word = (word or "") + token[0]
        elif word is not None:
            words.append(word)
            word = None
    return words if word is None else [*words, word]
