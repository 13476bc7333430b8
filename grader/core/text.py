"""Numbers and untrusted text, as a person should see them."""

import re
from collections.abc import Mapping

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    """Spell out control characters, so that a terminal shows them and doesn't obey them."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)


def tail(text: str, limit: int) -> str:
    """The end of a long text, from the start of a line; or of a word, if its last line alone is too long."""
    if len(text) <= limit:
        return text
    end = text[-limit + 2 :]
    start = re.search(r"\n(?=.*\S)", end) or re.search(r"\s(?=\S)", end)
    return "…\n" + end[start.end() if start else 0 :]


def duration(us: float) -> str:
    if us < 1e3:
        return f"{us:.1f} µs"
    return f"{us / 1e3:.2f} ms" if us < 1e6 else f"{us / 1e6:.2f} s"


def amount(value: float) -> str:
    """A rate such as 4,120,000 or 12.3."""
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def bandwidth(bytes_per_second: float) -> str:
    return f"{amount(bytes_per_second / 1e9)} GB/s"


def in_bytes(count: float) -> str:
    """With three digits, as in "805 MB"."""
    count = float(f"{count:.3g}")
    units = (("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("KB", 1e3))
    unit, size = next((each for each in units if count >= each[1]), ("bytes", 1))
    return f"{count / size:g} {unit}"


def as_settings(settings: Mapping[str, object]) -> str:
    """As in "d=1024, window=4"."""
    return ", ".join(f"{key}={value}" for key, value in settings.items())


def told_apart(one: float, other: float, digits: int) -> tuple[str, str]:
    """Both, with more than `digits` digits where it takes more to show that they differ."""
    while digits < 17 and one != other and f"{one:.{digits}g}" == f"{other:.{digits}g}":
        digits += 1
    return f"{one:.{digits}g}", f"{other:.{digits}g}"


def if_averaged(count: float) -> str:
    """What to put after a count for each call that is not a whole number."""
    return " on average" if count % 1 else ""


def beside_limit(error: float, limit: float, remark: str = "") -> str:
    """As in "0.1004, limit 0.1". The two read alike only if they are equal."""
    return f"{told_apart(error, limit, digits=2)[0]}{remark}, limit {told_apart(limit, error, digits=12)[0]}"
