"""What a unit means: its size, which direction is better, and whether zero is a value."""

import functools
import re
import unicodedata
from fractions import Fraction
from typing import Literal, NamedTuple

_SECONDS = {
    name: Fraction(size)
    for size, names in {
        "1e-12": "ps psec picosecond",
        "1e-9": "ns nsec nanos nanosec nanosecond",
        "1e-6": "us μs usec μsec micros microsec microsecond",
        "1e-3": "ms msec millis millisec millisecond",
        "1": "s sec second",
        "60": "m min minute",
        "3600": "h hr hour",
        "86400": "d day",
    }.items()
    for name in names.split()
}
_POWERS = {"k": 1, "m": 2, "g": 3, "t": 4, "p": 5}
_PREFIX_WORDS = {"kilo": "k", "mega": "M", "giga": "G", "tera": "T"}
SCALE_WORDS = {"thousand": 10**3, "million": 10**6, "billion": 10**9}
# The units of memory that Go's -benchmem reports beside each time.
GO_MEMORY = ("B/op", "allocs/op")

# Rates that are written as one word. Each counts something in one second.
_RATES = "iops tps qps rps fps pps eps ips sps lps cps wps ups flops hz"
# Rates whose prefix or period belongs to the name, so that they are never converted.
_NAMED_RATES = "mips dmips bogomips rpm tpm qpm opm lpm wpm tpmc nopm qph qphh tops throughput"
_WORK = (
    "op operation req request query queries row key msg message event item packet pkt transaction "
    "txn tx call iter iteration it loop frame token tok line file record hash pixel sample elem "
    "element lookup insert read write node"
)
_SCORES = "score point pt mark rating speedup"
_FAULTS = "error err failure drop retry retries retransmit retr timeout"
_COSTS = (
    f"{_FAULTS} alloc allocation malloc cycle instruction insn tick fault miss misses switches "
    "syscall stall gc cpi latency j joule mj kj wh kwh w watt"
)


class Unit(NamedTuple):
    """The meaning of a unit's name.

    `size` is the unit's length in seconds for a time, and otherwise the factor of its prefix.
    """

    kind: Literal["time", "data", "count", "unknown"]
    size: Fraction = Fraction(1)
    period: Fraction | None = None  # in seconds, for a rate
    each: str = ""  # the `op` of ns/op
    power: int = 0  # of the prefix: 1 for kilo, 2 for mega
    is_binary: bool = False
    is_bits: bool | None = None  # None for `mb` and the like, which people write for both
    base: int | None = None  # 1000 or 1024, where the unit says what MB means: `MB/s (1024)`

    @property
    def has_either_base(self) -> bool:
        """Whether the prefix may mean 1000 or 1024, as in MB. In bits, it always means 1000."""
        return self.kind == "data" and self.power > 0 and not (self.is_binary or self.is_bits)

    def with_base(self, base: int) -> "Unit":
        size = Fraction(base) ** self.power if self.has_either_base else self.size
        return self._replace(size=size, base=base)


class Direction(NamedTuple):
    """Which way a row is better. It is `assumed` if the unit makes that only likely."""

    higher_is_better: bool
    assumed: bool = False


def _is_in(word: str, names: str) -> bool:
    """Returns whether the word or its singular is one of the space-separated names."""
    return not {word.lower(), word.lower().removesuffix("s")}.isdisjoint(names.split())


def seconds_in(word: str) -> Fraction | None:
    """Returns the length of a unit of time, or None. A capital M is a million, not a minute."""
    word = unicodedata.normalize("NFKC", word)
    if word == "M":
        return None
    word = word.lower()
    return _SECONDS.get(word) or (_SECONDS.get(word.removesuffix("s")) if len(word) > 3 else None)


def is_scale(word: str) -> bool:
    """Returns whether the word is only a multiplier, such as `k`, `Mi` or `million`."""
    return bool(re.fullmatch("[kKMGT]i?", word)) or word.lower() in SCALE_WORDS


def _prefixed(kind: Literal["data", "count"], prefix: str) -> Unit:
    power, is_binary = _POWERS.get(prefix[:1].lower(), 0), prefix[1:].lower() == "i"
    size = Fraction(1024 if is_binary else 1000) ** power
    return Unit(kind, size, power=power, is_binary=is_binary)


def _parse_word(word: str) -> Unit | None:
    if seconds := seconds_in(word):
        return Unit("time", seconds)
    for name, letter in _PREFIX_WORDS.items():
        word = re.sub(f"(?i)^{name}", letter, word)
    if data := re.fullmatch(r"((?:[kmgtp]i?)?)(b|bytes?|bits?)(ps)?", word, re.I | re.ASCII):
        is_bits = data[2] == "b" or data[2].lower().startswith("bit")
        is_vague = word.islower() and word.endswith("b")
        unit = _prefixed("data", data[1])._replace(is_bits=None if is_vague else is_bits)
        return unit._replace(period=Fraction(1)) if data[3] else unit
    if _is_in(word, _NAMED_RATES):
        return None
    scaled = re.fullmatch(r"([kKMGT]i?|[mgt](?=flop|hz))(.*)", word)
    for prefix, rest in [("", word), *([(scaled[1], scaled[2])] if scaled else [])]:
        if rest.lower() in _RATES.split():
            return _prefixed("count", prefix)._replace(period=Fraction(1))
        if _is_in(rest, f"{_WORK} {_SCORES} {_COSTS} flop") or (prefix and not rest):
            return _prefixed("count", prefix)
    return None


def _words(text: str) -> list[str]:
    return re.findall(r"[^\W_]+", text)


def _split_at_per(text: str) -> list[str]:
    """The text before each `/` or `per`, and the text after the last."""
    text = re.sub(r"(?i)\bi/o", "io", unicodedata.normalize("NFKC", text))
    return re.split(r"(?i)/|(?<![a-z])per(?![a-z])|每", text.replace("秒", " s"))


@functools.lru_cache(maxsize=1024)
def parse(text: str) -> Unit:
    """Returns what a unit means. It ignores extra words, as in `sys-sec/op` or `ms (p99)`."""
    if stated := re.fullmatch(r"(.*)\((1000|1024)\)", text):
        return parse(stated[1]).with_base(int(stated[2]))
    above, *below = map(_words, _split_at_per(text))
    known = [unit for word in above if (unit := _parse_word(word))]
    # In `min ms`, the first word means the minimum.
    measures = [unit for unit in known if unit.kind != "count"]
    measures.sort(key=lambda unit: unit.kind == "time" and unit.size == 60)
    unit = next(iter(measures or known), Unit("unknown"))
    if not measures:
        unit = unit._replace(period=next((one.period for one in known if one.period), None))
        for name, factor in SCALE_WORDS.items():
            if any(_is_in(word, name) for word in above):
                unit = unit._replace(kind="count", size=unit.size * factor)
    for words in filter(None, below):
        count, name = re.findall(r"(\d{0,9})(.*)", "".join(words[:2]))[0]
        if seconds := seconds_in(words[0]) or (count and seconds_in(name)):
            unit = unit._replace(period=Fraction(seconds) * max(int(count or 1), 1))
        else:
            unit = unit._replace(each=words[0].lower())
    return unit


def _mentions(text: str, names: str) -> bool:
    """Returns whether one of the names is a word of the unit, before any `/` or `per`."""
    return any(_is_in(word, names) for word in _words(_split_at_per(text)[0]))


def is_rate(text: str) -> bool:
    return parse(text).period is not None or _mentions(text, _NAMED_RATES)


@functools.lru_cache(maxsize=1024)  # asked for each sample
def direction(text: str) -> Direction:
    """Returns which way is better if the suite does not say. For an unknown unit, lower is."""
    unit = parse(text)
    if is_rate(text):
        is_waste = _mentions(text, _FAULTS) or unit.kind == "time"
        return Direction(not is_waste, assumed=is_waste)
    if _mentions(text, _SCORES):
        return Direction(True, assumed=True)
    if _mentions(text, "ipc") or _is_in(unit.each, "cycle j joule w watt"):
        return Direction(True, assumed=_mentions(text, f"{_FAULTS} miss misses stall"))
    is_cost = unit.kind in ("time", "data") or _mentions(text, _COSTS) or _is_in(unit.each, "op")
    return Direction(False, assumed=not is_cost)


def can_be_zero(text: str, row: str) -> bool:
    """Returns whether 0 is a real value for a row with the unit `text`.

    A count or a CPU time can be zero. A rate or an elapsed time of zero means that nothing was
    measured.
    """
    if parse(text).kind == "time":
        words = _words(row)[-2:] + _words(text)
        parts = "user usr sys system kernel utime stime gc pause steal iowait"
        is_whole = any(_is_in(word, "real wall elapsed") for word in words)
        # `user/login` is an elapsed time; `login-user` and `login user time` are not.
        last = [word for word in _words(row) if word.lower() != "time"][-1:]
        return not is_whole and any(_is_in(word, parts) for word in last + _words(text))
    return _mentions(text, _FAULTS) or not (is_rate(text) or _mentions(text, _SCORES))
