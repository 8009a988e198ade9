"""Times of day and durations in text, as seconds: `10:30:15`, `9:05 PM`, `2 days 03:00:00`, `1h 30m`."""

import re

UNIT = "time"  # what a recipe notes for such a column, in the place of a unit

_MINUTE, _HOUR, DAY = 60, 3600, 86400
_NUMBER = r"\d{1,9}(?:\.\d{1,9})?"

_TIME_OF_DAY = re.compile(
    r"(?P<hours>\d\d?)(?::(?P<minutes>[0-5]\d)(?::(?P<seconds>[0-5]\d(?:[.,]\d{1,9})?))?)?"
    r"\s?(?P<half>[ap])\.?m\.?",
    re.IGNORECASE,
)
# Without seconds, only hours of one day: `45:12` may as well be minutes and seconds.
_SHORT_CLOCK = re.compile(r"(?P<hours>[01]?\d|2[0-3]|24(?=:00)):(?P<minutes>[0-5]\d)")
# A lap time. Only seconds have fractions, so it starts with minutes.
_LAP = re.compile(r"(?P<minutes>\d{1,3}):(?P<seconds>[0-5]\d\.\d{1,9})")
_CLOCK = r"(?P<hours>\d{1,4}):(?P<minutes>[0-5]\d):(?P<seconds>[0-5]\d(?:[.,]\d{1,9})?)"
_DURATIONS = (
    re.compile(rf"(?P<minus>-)?{_CLOCK}"),
    _SHORT_CLOCK,
    _LAP,
    re.compile(
        rf"(?P<days>-?{_NUMBER}) days?(?:,? \+?{_CLOCK})?"
    ),  # pandas and Python: only days have a sign
    re.compile(  # ISO 8601
        rf"(?P<minus>-)?P(?=.*[DHMS])(?:(?P<days>{_NUMBER})D)?"
        rf"(?:T(?:(?P<hours>{_NUMBER})H)?(?:(?P<minutes>{_NUMBER})M)?(?:(?P<seconds>{_NUMBER})S)?)?"
    ),
    re.compile(  # `3d` alone is a name
        rf"(?=\d)(?!\d+d$)(?:(?P<days>{_NUMBER}) ?(?:d|days?),? ?)?"
        rf"(?:(?P<hours>{_NUMBER}) ?(?:h|hrs?|hours?),? ?)?"
        rf"(?:(?P<minutes>{_NUMBER}) ?(?:m|mins?|minutes?),? ?)?"
        rf"(?:(?P<seconds>{_NUMBER}) ?(?:s|secs?|seconds?))?"
    ),
)
_SECONDS_IN = {"days": DAY, "hours": _HOUR, "minutes": _MINUTE, "seconds": 1}


def seconds(text: str) -> float | None:
    """Since midnight, or of the duration. None if the text is neither."""
    text = text.strip()
    for pattern in _DURATIONS:
        parts = pattern.fullmatch(text)
        if parts:
            return _total(parts.groupdict())
    parts = _TIME_OF_DAY.fullmatch(text)
    if not parts or not 1 <= int(parts["hours"]) <= 12:
        return None
    hours = int(parts["hours"]) % 12  # 12:30 AM is half past midnight
    if parts["half"] in "pP":
        hours += 12
    return _total(parts.groupdict() | {"hours": str(hours)})


def is_time(text: str) -> bool:
    return seconds(text) is not None


def is_short_clock(text: str) -> bool:
    return bool(_SHORT_CLOCK.fullmatch(text.strip()))


def is_lap_time(text: str) -> bool:
    return bool(_LAP.fullmatch(text.strip()))


def _total(parts: dict[str, str]) -> float:
    """By way of whole microseconds, so that it equals the same duration in a table."""
    microseconds = 0
    for name, length in _SECONDS_IN.items():
        if parts.get(name):
            microseconds += round(float(parts[name].replace(",", ".")) * length * 1e9) // 1000
    return (-microseconds if parts.get("minus") else microseconds) / 1e6
