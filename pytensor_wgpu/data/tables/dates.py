"""Dates and times in their usual spellings, as seconds since 1970. A time with no zone is taken as UTC."""

from __future__ import annotations

import re
import unicodedata
from datetime import UTC, date, datetime, timedelta
from functools import lru_cache

import numpy as np

ORDERS = ("ymd", "dmy", "mdy")
DAY = 86_400
_EPOCH = datetime(1970, 1, 1)
_SPREADSHEET_EPOCH = 25_569  # the serial number of 1970-01-01
_MONTH_NAMES = (  # in English, French, German and Spanish
    "january janvier januar enero|february février februar febrero|march mars märz mrz marzo|"
    "april avril abril|may mai mayo|june juin juni junio|july juillet juli julio|august août agosto|"
    "september septembre septiembre|october octobre oktober octubre|november novembre noviembre|"
    "december décembre dezember diciembre"
)
_MONTHS = {
    spelling: month
    for month, names in enumerate(_MONTH_NAMES.split("|"), 1)
    for name in names.split()
    for spelling in (name, name[:3], name[:4])
    if spelling != "jui"
}
_TIME = re.compile(
    r"(?:[ t_]|, | at )(?P<h>\d\d?)(?::(?P<m>\d\d)(?::(?P<s>\d\d(?:[.,]\d+)?))?|(?= ?[ap]m))"
    r" ?(?:(?P<half>[ap])\.?m\.?)? ?(?:z|utc|gmt)? ?(?:(?P<east>[-+])(?P<zh>\d\d):?(?P<zm>\d\d)?)?$"
)
_WEEKDAY = re.compile(r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? ")
_FILLER = re.compile(r"(?<=\d)(?:st|nd|rd|th)\b|\b(?:of|de)\b")
_NAMED_AS_TIME = re.compile(
    r"(?<!candi)(?<!vali)(?<!man)(?<!up)date(?:time)?\b|datum|fecha|timestamp|^(?:time|day|ds)$"
    r"| (?:at|on)$|^(?:joined|born|dob|created|updated|modified|hired)$"
)


def parse_date(cell: str) -> dict[str, float]:
    """Each order in which the cell is a date, with its time in that order."""
    if cell[4:5] == cell[7:8] == "-" and len(cell) >= 10:
        try:
            moment = datetime.fromisoformat(cell)
            moment = moment.astimezone(UTC).replace(tzinfo=None) if moment.tzinfo else moment
            return dict.fromkeys(ORDERS, (moment - _EPOCH).total_seconds())
        except (ValueError, OverflowError):
            pass  # not ISO 8601, strictly
    if not 5 <= len(cell) <= 60:
        return {}
    cell, seconds = unicodedata.normalize("NFKC", cell).lower(), 0.0
    if time := _TIME.search(cell):
        hour, minute, second = (
            int(time["h"]),
            int(time["m"] or 0),
            float((time["s"] or "0").replace(",", ".")),
        )
        if hour > (12 if time["half"] else 24) or minute > 59 or second >= 61:
            return {}
        hour = hour % 12 + 12 * (time["half"] == "p") if time["half"] else hour
        zone = (60 * int(time["zh"] or 0) + int(time["zm"] or 0)) * (-1 if time["east"] == "-" else 1)
        cell, seconds = cell[: time.start()], 3600 * hour + 60 * (minute - zone) + second
    return {order: day + seconds for order, day in _days(cell).items()}


@lru_cache(maxsize=2**14)
def _days(text: str) -> dict[str, float]:
    text = _FILLER.sub(" ", _WEEKDAY.sub("", text))
    if quarter := re.fullmatch(r"(\d{4})[- ]?q([1-4])|q([1-4])[- ](\d{4})", text):
        text = f"{quarter[1] or quarter[4]}-{3 * int(quarter[2] or quarter[3]) - 2}-1"
    parts = re.findall(r"\d+|[^\W\d_]+", re.sub("[年月日년월일]", " ", text))
    if re.search(r"[^\w\s./,-]", text) or not all(part in _MONTHS or part.isdecimal() for part in parts):
        return {}
    words, numbers = [part for part in parts if part in _MONTHS], [part for part in parts if part.isdecimal()]
    if len(words) == 1 and len(numbers) in (1, 2):
        day, year = ("1", *numbers) if len(numbers) == 1 else numbers[:: -1 if len(numbers[0]) == 4 else 1]
        if len(numbers) == 1 and len(year) != 4:
            return {}  # Jan 24 may be a day or a year
        readings = dict.fromkeys(ORDERS, (year, str(_MONTHS[words[0]]), day))
    elif month := re.fullmatch(r"([12]\d{3})[-/](\d\d)|(\d\d?)/([12]\d{3})", text):
        readings = dict.fromkeys(ORDERS, (month[1] or month[4], month[2] or month[3], "1"))
    elif words or len(numbers) != 3 or "," in text.strip(", "):
        return {}
    elif len(numbers[0]) == 4:
        readings = dict.fromkeys(ORDERS, (numbers[0], numbers[1], numbers[2]))
    else:
        first, second, third = numbers
        readings = {
            "ymd": (first, second, third),
            "dmy": (third, second, first),
            "mdy": (third, first, second),
        }
    return {order: day_ for order, reading in readings.items() if (day_ := _day(*reading)) is not None}


def _day(year: str, month: str, day: str) -> float | None:
    if len(year) not in (2, 4) or len(month) > 2 or len(day) > 2:
        return None
    try:
        full_year = int(year) + (0 if len(year) == 4 else 2000 if int(year) < 69 else 1900)
        return float((date(full_year, int(month), int(day)) - _EPOCH.date()).days * DAY)
    except ValueError:
        return None


def is_named_as_time(name: str) -> bool:
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[^\W_]", name)
    return bool(_NAMED_AS_TIME.search(" ".join(words).lower()))


def numbers_as_dates(values: np.ndarray, certain: bool) -> tuple[np.ndarray, str] | None:
    """Times, and what the numbers were. Unless `certain`, they must lie in a telling range."""
    known = values[~np.isnan(values)]
    low, high = (known.min(), known.max()) if known.size else (0, 0)
    if 1e7 <= low <= high < 3e7:
        distinct, places = np.unique(values, return_inverse=True)
        days = np.array(
            [_day(text[:4], text[4:6], text[6:]) for text in map("{:.0f}".format, distinct)], float
        )
        return (
            (days[places], "year, month and day")
            if np.isnan(days).sum() == np.isnan(distinct).sum()
            else None
        )
    if certain and 1000 <= low <= high <= 2500 and not (known % 1).any():
        years = (np.nan_to_num(values) - 1970).astype("datetime64[Y]")
        return years.astype("datetime64[s]").astype(float) + 0 * values, "years"
    if (1 if certain else 20_000) <= low <= high < 80_000:
        return np.round((values - _SPREADSHEET_EPOCH) * DAY), "a spreadsheet's serial numbers"
    for per_second, unit in ((1, "seconds"), (1000, "milliseconds")):
        if 3e8 <= low / per_second <= high / per_second < 5e9:
            return values / per_second, f"{unit} since 1970"
    return None


def format_date(seconds: float) -> str:
    moment = _EPOCH + timedelta(seconds=min(max(round(seconds, 3), -62_135_596_800), 253_402_300_799))
    return moment.isoformat(" ").removesuffix(" 00:00:00")
