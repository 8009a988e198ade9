"""Dates in text, as seconds since 1970. A time without a zone is taken as UTC."""

import math
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import cache, lru_cache
from itertools import islice

import numpy as np

from nextbatch.cells.times import DAY
from nextbatch.core.trees import Array

ISO = "%Y-%m-%d"
_WEEK = "first day/last day"  # as pandas writes one

_TIMES_REMEMBERED = 100_000  # every second of a day, but not every fraction of one
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_PLAIN_ISO = re.compile(r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:\.\d{1,9})?)?)?Z?", re.ASCII)
_DAY_AND_TIME = re.compile(r"(?P<day>.{6,32}?)(?:(?:,? +|T)(?P<time>\d{1,2}:\d\d.{0,24}))?")
# Logs have the parts in another order, or joined in another way.
_CTIME = re.compile(
    r"[A-Z][a-z]{2} (?P<month>[A-Z][a-z]{2}) +(?P<day>\d\d?) "
    r"(?P<time>\d\d:\d\d:\d\d(?: \S{1,6})?) (?P<year>\d{4})"
)
_APACHE = re.compile(r"\[?(?P<day>\d\d/[A-Z][a-z]{2}/\d{4}):(?P<time>\d\d:\d\d:\d\d(?: [+-]\d{4})?)\]?")
_ISO_TIME = re.compile(r"\d\d:\d\d[\d:.,]*(?:Z|[+-][\d:]+)?")

_FIRST_TEXTS = 16
_FEWEST_TO_JUDGE = 7  # fewer dates may be evenly spaced by chance

_YEAR = r"(?:1[6-9]|2[01])\d\d"  # beside a month alone, other numbers are sooner codes
_COMPACT = re.compile(r"(?:19|20)\d\d(?:0[1-9]|1[0-2])(?:0[1-9]|[12]\d|3[01])", re.ASCII)
FIRST_COMPACT, LAST_COMPACT = 1900_01_01, 2099_12_31
_THREE_PAIRS = re.compile(r"(\d\d)[-/.](\d\d)[-/.](\d\d)(?!\d)", re.ASCII)
_QUARTER = re.compile(r"Q([1-4])")
_SEASON = re.compile(r"\d\d(\d\d)[-/](\d\d)")

# The shape of a day, and the formats that it may be in; {} stands for its separator.
# A month, a quarter (%q) or a week stands for its first day.
_DAYS = [
    (re.compile(shape, re.ASCII), formats)
    for shape, formats in {
        r"\d{4}([-/.])\d\d?\1\d\d?": ["%Y{}%m{}%d"],
        r"\d\d?([-/.])\d\d?\1\d{4}": ["%d{}%m{}%Y", "%m{}%d{}%Y"],
        r"\d\d?(/)\d\d?/\d\d": ["%d/%m/%y", "%m/%d/%y"],
        r"\d\d([-.])\d\d\1\d\d": ["%d{}%m{}%y", "%m{}%d{}%y"],  # padded only: 1.2.10 is a version
        r"\d\d?([-/ ]?)[A-Za-z]{3,9}\1\d{4}": ["%d{}%b{}%Y", "%d{}%B{}%Y"],
        r"\d\d?([-/ ])[A-Za-z]{3}\1\d\d": ["%d{}%b{}%y"],
        r"[A-Za-z]{3,9}( )\d\d?, \d{4}": ["%b %d, %Y", "%B %d, %Y"],
        r"[A-Za-z]{3,9}([-/ ])\d\d?\1\d{4}": ["%b{}%d{}%Y", "%B{}%d{}%Y"],
        r"[A-Za-z]{3},( )\d\d? [A-Za-z]{3} \d{4}": ["%a, %d %b %Y"],
        r"[A-Za-z]{6,9},( )[A-Za-z]{3,9} \d\d?, \d{4}": ["%A, %B %d, %Y"],
        rf"[A-Za-z]{{3,9}}([-/ ]|, |\. ){_YEAR}": ["%b{}%Y", "%B{}%Y"],
        rf"{_YEAR}([-/ ])[A-Za-z]{{3,9}}": ["%Y{}%b", "%Y{}%B"],
        rf"{_YEAR}([-/M])\d\d": ["%Y{}%m"],
        rf"\d\d?([-/]){_YEAR}": ["%m{}%Y"],
        rf"{_YEAR}([- ]?)Q[1-4]": ["%Y{}Q%q"],
        rf"Q[1-4]([-/ ]){_YEAR}": ["Q%q{}%Y"],
        r"\d{4}(-)\d\d-\d\d/\d{4}-\d\d-\d\d": [_WEEK],
    }.items()
]
# Every shape above has a separator or a month of letters between digits. Most words fail this one look.
_MAY_BE_DAY = re.compile(r"[-/., ]|\d[A-Za-z]{3,9}\d{4}|\d{4}[MQ]\d")
_TIMES = [
    clock + zone
    for zone in ("", "%z", " %z")
    for clock in ("%H:%M", "%H:%M:%S", "%H:%M:%S.%f", "%I:%M %p", "%I:%M:%S %p", "%I:%M%p", "%I:%M:%S%p")
]


def formats_of(text: str) -> list[str]:
    """The formats of a day that the text has the shape of. It may still be no date in any of them."""
    if not _MAY_BE_DAY.search(text):
        return []
    parts = _DAY_AND_TIME.fullmatch(_day_then_time(text.strip()))
    if not parts:
        return []
    for shape, formats in _DAYS:
        match = shape.fullmatch(parts["day"])
        if match:
            return [day_format.replace("{}", match[1]) for day_format in formats]
    return []


def may_be_dates(first_texts: Iterable[str]) -> bool:
    """Whether a column that begins so is worth reading, to find out."""
    texts = list(islice(filter(None, first_texts), _FIRST_TEXTS))
    return any(map(formats_of, texts)) or (bool(texts) and all(map(_COMPACT.fullmatch, texts)))


def are_compact(numbers: Array) -> bool:
    """Whether each that is not NaN is a day, written as 20240131."""
    known = numbers[numbers == numbers].astype(np.float64)
    return bool(((known >= FIRST_COMPACT) & (known <= LAST_COMPACT)).all()) and not np.any(
        np.isnan(of_compact(known))
    )


def of_compact(numbers: Array) -> Array:
    """The seconds of such days, and NaN for any other number."""
    whole = np.nan_to_num(numbers).astype(np.int64)
    year, month, day = whole // 10_000, whole // 100 % 100, whole % 100
    months = ((year - 1970) * 12 + month - 1).astype("M8[M]")
    days = months.astype("M8[D]") + (day - 1).astype("m8[D]")
    is_a_day = (whole == numbers) & (month >= 1) & (month <= 12) & (days.astype("M8[M]") == months)
    return np.where(is_a_day, days.astype("M8[s]").astype(np.int64), np.nan)


def _day_then_time(text: str) -> str:
    """`Wed Oct 10 20:19:24 2018` and `10/Oct/2018:20:19:24` in the order that other dates have."""
    parts = _CTIME.fullmatch(text)
    if parts:
        return f"{parts['month']} {parts['day']} {parts['year']} {parts['time']}"
    parts = _APACHE.fullmatch(text)
    if parts:
        return f"{parts['day']} {parts['time']}"
    return text


def is_from_a_log(text: str) -> bool:
    return _day_then_time(text) != text


def is_period(day_format: str) -> bool:
    return "%d" not in day_format


def are_seasons(texts: Sequence[str]) -> bool:
    """Whether they are such as 2010-11 and 2011-12, which only look like months."""
    for text in texts:
        years = _SEASON.fullmatch(text)
        if not years or (int(years[1]) + 1) % 100 != int(years[2]):
            return False
    return len(texts) > 1


def seem_to_begin_with_the_year(texts: Iterable[str], with_year_last: Array) -> bool:
    """For dates such as 20-01-25, whose seconds by the usual reading are given."""
    numbers = []
    for text in texts:
        parts = _THREE_PAIRS.match(text.strip())
        if not parts:
            return False
        numbers.append(int("20" + "".join(parts.groups())))
    compact = np.unique(numbers)
    if not are_compact(compact):
        return False
    firsts, lasts = np.unique(compact // 10_000), np.unique(compact % 100)
    if len(lasts) > len(firsts) and lasts[-1] >= 30:  # they would be a few days of each year up to 2030
        return True
    is_yearly = set((compact // 100 % 10_000).tolist()) in ({101}, {3112}, {1231})
    if len(compact) < _FEWEST_TO_JUDGE or is_yearly:
        return False
    # Of two even series, the shorter is the likelier: the days of a month, and not one day in each year.
    ours, theirs = of_compact(compact), np.unique(with_year_last // DAY) * DAY
    return _is_even(ours) and (not _is_even(theirs) or np.ptp(ours) < np.ptp(theirs))


def _is_even(seconds: Array) -> bool:
    """Whether they rise in like steps, give or take a long weekend."""
    steps = np.diff(seconds)
    return bool(steps.max() <= 4 * np.median(steps))


def is_dayfirst(day_format: str) -> bool | None:
    """None where the format leaves no doubt about day and month."""
    if "%m" not in day_format or is_period(day_format) or day_format.startswith("%Y"):
        return None
    return day_format.startswith("%d")


def seconds(texts: Sequence[str], day_format: str) -> Array:
    """Each text's time, with its day read in `day_format`; NaN where it is not such a date."""
    return seconds_of_blocks([texts], day_format)


def seconds_of_blocks(blocks: Iterable[Sequence[str]], day_format: str) -> Array:
    """As `seconds`, for more texts than should be Python strings at once."""
    parse = _parser(day_format)

    def microseconds(texts: Sequence[str]) -> Array:
        if day_format == ISO and all(map(_PLAIN_ISO.fullmatch, texts)):
            with suppress(ValueError):
                return np.array([text.removesuffix("Z") for text in texts], "datetime64[us]").astype(np.int64)
        return np.fromiter(map(parse, texts), np.float64, len(texts))

    return np.concatenate([microseconds(texts) / 1e6 for texts in blocks])


def _parser(day_format: str) -> Callable[[str], float]:
    """Gives microseconds. Days and times recur far more than their pairs, and strptime is slow."""
    times = list(_TIMES)

    @cache
    def day(text: str) -> float:
        try:
            return _microseconds(_first_day(text, day_format))
        except ValueError:
            return math.nan

    @lru_cache(_TIMES_REMEMBERED)
    def time(text: str) -> float:
        text = re.sub(r" ?(UTC|GMT)$", "", text)
        if _ISO_TIME.fullmatch(text):
            with suppress(ValueError):
                return _microseconds(datetime.fromisoformat(f"1970-01-01T{text}"))
        for position, clock in enumerate(times):
            with suppress(ValueError):
                moment = datetime.strptime(text, clock).replace(year=1970)
                times.insert(0, times.pop(position))  # the next time is probably in this format too
                return _microseconds(moment)
        return math.nan

    def parse(text: str) -> float:
        parts = _DAY_AND_TIME.fullmatch(_day_then_time(text.strip()))
        if not parts:
            return math.nan
        if not parts["time"]:
            return day(parts["day"])
        return day(parts["day"]) + time(parts["time"])

    return parse


def _first_day(text: str, day_format: str) -> datetime:
    if day_format == _WEEK:
        return datetime.strptime(text.partition("/")[0], ISO)
    if "%q" in day_format:
        text = _QUARTER.sub(lambda quarter: f"Q{3 * int(quarter[1]) - 2}", text)
    return datetime.strptime(text, day_format.replace("%q", "%m"))


def _microseconds(moment: datetime) -> int:
    return (moment.replace(tzinfo=moment.tzinfo or UTC) - _EPOCH) // datetime.resolution
