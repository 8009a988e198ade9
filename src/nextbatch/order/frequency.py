"""`freq=`: how far apart in time two neighbouring rows of a series lie."""

import math
import numbers
import re
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, Self

import numpy as np

from nextbatch.core.errors import DataError, shown
from nextbatch.core.trees import Array

# Dates are counted in microseconds since 1970, in UTC.
_SECOND = 10**6
_HOUR, _DAY = 3600 * _SECOND, 86_400 * _SECOND
_MONTH = 2_629_746 * _SECOND  # on average
_FRIDAY, _SATURDAY = 4, 5

_LEEWAY_OF_DAYS = _HOUR  # a day has 23 or 25 hours when the clocks change
_LEEWAY_OF_MONTHS = 5 * _DAY  # they differ in length, and their last working day moves
_LEEWAY_OF_FRACTIONS = 0.01  # of a step, since 0.3 - 0.2 is not 0.1

# pandas' spellings, old and new, and the plain words. "m" is left out: it may be minutes or months.
_SPELLINGS = {
    1: "us microsecond",
    1000: "ms millisecond",
    _SECOND: "s S sec second",
    60 * _SECOND: "T min minute",
    _HOUR: "h H hr hour hourly",
    _DAY: "d D day daily",
    7 * _DAY: "w W week weekly",
    _MONTH: "M ME MS BM BME BMS mo month monthly",
    3 * _MONTH: "q Q QE QS BQ BQE BQS quarter quarterly",
    12 * _MONTH: "y Y YE YS A AS BY BYE BYS year yearly",
}
_UNITS = {name: length for length, names in _SPELLINGS.items() for name in names.split()}
_UNITS |= {f"{name}s": length for name, length in _UNITS.items() if name.islower() and len(name) > 2}
_FREQ = re.compile(r"(?P<count>\d{1,9}(?:\.\d+)?)? ?(?P<unit>[A-Za-z]+)(?:-[A-Z]{3})?")  # as in W-MON
_EXAMPLES = 'freq="1D", "h", "15min", "W", "B" for working days, "MS" for months, or a timedelta'


@dataclass(frozen=True)
class Frequency:
    """Rows are neighbours if they lie `step` apart, give or take `leeway`."""

    given: Any
    step: float
    leeway: float = 0
    skips_weekends: bool = False

    @classmethod
    def of_numbers(cls, freq: Any, are_whole: bool) -> Self:
        if not _is_number(freq) or not 0 < freq < math.inf:
            raise DataError.of(
                f"time= holds numbers, so freq= must be a positive number too, not {shown(freq)}",
                fix="give the difference between neighbouring times, such as freq=1. Numbers such as "
                "20240131 jump at the end of each month, so write those as dates: 2024-01-31",
            )
        return cls(freq, freq, 0 if are_whole else freq * _LEEWAY_OF_FRACTIONS)

    @classmethod
    def of_dates(cls, freq: Any) -> Self:
        text = getattr(freq, "freqstr", freq)  # a pandas offset
        if isinstance(text, str) and text.strip() in ("B", "1B"):
            return cls(freq, _DAY, _LEEWAY_OF_DAYS, skips_weekends=True)
        step = _microseconds(text)
        if step <= 0:
            raise DataError.of(f"freq={shown(freq)} is no length of time", fix=_EXAMPLES)
        if step % _MONTH == 0:
            return cls(freq, step, _LEEWAY_OF_MONTHS)
        return cls(freq, step, _LEEWAY_OF_DAYS if step % _DAY == 0 else 0)

    def too_close(self, times: Array) -> Array:
        """For each time but the first, whether it follows the one before sooner than `freq=` allows."""
        too_close = np.diff(times) < self.step - self.leeway
        if self.skips_weekends:  # the zone is not known, but these hours lie on a weekend in every one
            noon_on_saturday = _SATURDAY * _DAY + 12 * _HOUR
            since_noon = _time_in_week(times[1:]) - noon_on_saturday
            too_close |= (since_noon >= 0) & (since_noon < 22 * _HOUR)
        return np.asarray(too_close)

    def gaps(self, times: Array) -> Array:
        """For each time but the first, whether a step is missing before it."""
        distances = np.diff(times)
        gaps = distances > self.step + self.leeway
        if self.skips_weekends:
            # A Friday begins up to 14 hours before it does in UTC, and ends up to 12 hours after.
            weekdays = _time_in_week(times[:-1] + 14 * _HOUR) // _DAY
            is_friday = (weekdays == _FRIDAY) | (weekdays == _SATURDAY)
            gaps &= ~(is_friday & (abs(distances - 3 * _DAY) <= self.leeway))
        return np.asarray(gaps)


def _is_number(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool | np.timedelta64)


def _microseconds(freq: Any) -> int:
    """0 for what is no length of time."""
    if isinstance(freq, timedelta):
        return freq // timedelta(microseconds=1)
    if isinstance(freq, np.timedelta64) and np.datetime_data(freq.dtype)[0] != "generic":
        return int(freq.astype("timedelta64[us]").astype(np.int64))
    parts = _FREQ.fullmatch(freq.strip()) if isinstance(freq, str) else None
    if parts is None or parts["unit"] not in _UNITS:
        return 0
    return round(float(parts["count"] or 1) * _UNITS[parts["unit"]])


def _time_in_week(times: Array) -> Array:
    """Since Monday began. 1970 began on a Thursday."""
    return np.asarray((times + 3 * _DAY) % (7 * _DAY))
