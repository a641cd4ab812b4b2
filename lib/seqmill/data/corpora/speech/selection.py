"""The fields of a table or manifest that select a stretch or a channel of a recording.

No standard says what they are called or which unit they have. Many corpora of short clips also keep
them, to say where each clip was cut from. So they can be understood only beside the audio.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Literal

from seqmill.data.corpora.tables.labels import number_of
from seqmill.errors import UserError
from seqmill.files.audio_headers import MAX_OVERSHOOT_S
from seqmill.names import plain_name

TimeUnit = Literal["seconds", "milliseconds", "samples"]

_SUFFIXES: dict[TimeUnit | None, tuple[str, ...]] = {
    None: ("", "_time", "time", "_ts", "_timestamp"),
    "seconds": (
        *("_s", "_sec", "_secs", "_second", "_seconds", "_time_s", "_time_sec", "_time_seconds"),
        *(" (s)", " (sec)", " (seconds)", "_time (s)", "_time_ss.msec"),  # Raven's and ELAN's.
    ),
    "milliseconds": ("_ms", "ms", "_time_ms", "_time_msec", " (ms)", "_time (ms)"),
    "samples": ("_sample", "_samples"),
}
_STEMS = {
    "start": ("start", "begin", "segment_start", "seg_start", "time_start", "tmin", "xmin"),
    "end": ("end", "stop", "segment_end", "seg_end", "time_end", "tmax", "xmax"),
    "onset": ("onset",),
    "offset": ("offset",),
    "duration": ("duration", "dur"),
}
Field = tuple[str, TimeUnit | None]
"""What a field gives, and the unit that its name states."""
FIELD_NAMES: dict[Field, tuple[str, ...]] = {
    **{
        (role, unit): tuple(stem + suffix for stem in stems for suffix in suffixes)
        for role, stems in _STEMS.items()
        for unit, suffixes in _SUFFIXES.items()
    },
    ("channel", None): ("channel", "channel_selector"),
}
_FIELD_OF_NAME = {name: field for field, names in FIELD_NAMES.items() for name in names}

# Lists round their times, and MP3 adds some hundredths of a second.
DURATION_TOLERANCE_S = 0.15
SHORTEST_UTTERANCE_S = 0.1
_ROUNDING_S = 0.02

_CLOCK = re.compile(r"(?:(\d+):)?(\d+):(\d\d(?:[.,]\d+)?)")
_SIDES = {"a": 0, "b": 1, "l": 0, "r": 1, "left": 0, "right": 1}
_IF_ALREADY_CUT = "If each file holds just its utterance, set `whole_files: true`."


@dataclass(frozen=True)
class Times:
    """A stretch as it is listed."""

    start: float
    end: float | None
    unit: TimeUnit | None = None
    duration_s: float | None = None
    """If this is listed beside the end, it can tell their unit, or show that they are misread."""
    is_named: bool = False
    """Whether the user named the columns, which makes seconds the first choice."""

    @property
    def are_plain_seconds(self) -> bool:
        return self.is_named and (self.unit == "seconds" or not (self.unit or self.duration_s))


@lru_cache(maxsize=1024)
def field_named(name: str) -> Field | None:
    return _FIELD_OF_NAME.get(plain_name(name))


def selecting_fields(record: Mapping[str, Any]) -> dict[Field, Any]:
    """Those values of a JSON object that select a stretch or a channel."""
    return {
        field: value
        for name, value in record.items()
        if (field := field_named(name)) and value is not None
    }


def listed_times(
    fields: Mapping[Field, Any], unit: TimeUnit | None, place: str, is_named: bool = False
) -> Times | None:
    """The times among a row's fields. `unit` is the user's, and overrides any other."""
    roles = {role for role, _ in fields}
    if "offset" in roles and "start" not in roles:
        # In NeMo's lists a stretch starts at its offset. In phonetics it runs from onset to offset.
        meant = {"onset": "start", "offset": "end"} if "onset" in roles else {"offset": "start"}
        fields = {(meant[r], u): fields[r, u] for r, u in fields if r in meant} | dict(fields)
    elif not roles & {"start", "end"}:
        return None
    start, start_unit = _time_of("start", fields, place)
    end, end_unit = _time_of("end", fields, place)
    if start is None and end is None:
        return None
    if start is None and not is_named:
        raise UserError(f"{place}: it has an end and no start. Add one. {_IF_ALREADY_CUT}")
    duration, duration_unit = _time_of("duration", fields, place)
    if end is None and duration:
        end, end_unit, duration = (start or 0) + duration, duration_unit, None
    if start and start_unit and end_unit and start_unit != end_unit:
        raise UserError(f"{place}: its start is in {start_unit}, and its end is not. Use one unit.")
    if end is not None and end < (start or 0):
        raise UserError(
            f"{place}: it ends at {end:g}, before it starts at {start:g}. Fix the times."
        )
    unit = unit or start_unit or end_unit
    if not unit and ((start or 0) % 1 or (end or 0) % 1):
        unit = "seconds"
    duration_s = None
    if duration and duration_unit != "samples":
        duration_s = duration / 1000 if duration_unit == "milliseconds" else duration
    return Times(start or 0.0, end, unit, duration_s, is_named)


def _time_of(
    role: str, fields: Mapping[Field, Any], place: str
) -> tuple[float | None, TimeUnit | None]:
    for unit in _SUFFIXES:
        value = fields.get((role, unit))
        if value is None or (text := str(value).strip()).lower() in ("", "nan", "-1", "-1.0"):
            continue
        if clock := _CLOCK.fullmatch(text):
            minutes = 60 * int(clock[1] or 0) + int(clock[2])
            return 60 * minutes + float(clock[3].replace(",", ".")), "seconds"
        number = value if isinstance(value, float) else number_of(text)
        if number is not None and 0 <= number < 1e15:
            return number, unit
        if role != "duration" or not any(fields.get(("end", each)) for each in _SUFFIXES):
            raise UserError(
                f"{place}: its {role} `{text[:50]}` is not a time such as `1.5` or `0:01.5`. Fix "
                f"it. {_IF_ALREADY_CUT}"
            )
    return None, None


def listed_channels(value: Any) -> tuple[int, ...]:
    """The channels that a field names, counted from 0. Other text, such as the name of a radio
    channel, names none."""
    if isinstance(value, list):
        return tuple(channel for each in value for channel in listed_channels(each))
    text = "" if value is None else str(value).strip().lower()
    if found := re.fullmatch(r"(\d{1,3})(\.0)?", text):
        return (int(found[1]),)
    return (_SIDES[text],) if text in _SIDES else ()


class TimeReader:
    """Turns the listed times of one part into seconds. They all have one unit, so the first row
    that allows only one settles it."""

    def __init__(self) -> None:
        self._unit: TimeUnit | None = None

    def stretch(
        self, times: Times, length_s: float, rate: float
    ) -> tuple[float, float | None] | None:
        """The start and end within a file of this length and sample rate, or None if the file holds
        just that stretch."""
        per_s: dict[TimeUnit, float] = {"seconds": 1, "milliseconds": 1000, "samples": rate}
        known = times.unit or self._unit
        readings = {
            unit: (times.start / count, length_s if times.end is None else times.end / count)
            for unit, count in per_s.items()
            if known in (None, unit)
        }
        units = [unit for unit, ends in readings.items() if _is_possible(*ends, length_s)]
        if not units:
            raise UserError(
                f"it runs {_shown(times)} {known or ''}".strip()
                + f", but its recording ends at {length_s:g} s. Fix the times, or set `time_unit`. "
                + _IF_ALREADY_CUT
            )
        spans = {unit: end - start for unit, (start, end) in readings.items()}
        if listed_s := times.duration_s:
            units = [unit for unit in units if _is_near(spans[unit], listed_s)] or units
        if times.is_named and "seconds" in units:
            units = ["seconds"]
        units = [unit for unit in units if spans[unit] >= SHORTEST_UTTERANCE_S] or units
        if len({readings[unit] for unit in units}) > 1:
            raise UserError(
                f"it runs {_shown(times)}, which could be {' or '.join(units)}. Set `time_unit`."
            )
        if len(units) == 1 and (times.start or times.end):
            self._unit = units[0]
        start_s, end_s = readings[units[0]]
        if _is_whole(start_s, end_s, length_s) and not (times.is_named and start_s < _ROUNDING_S):
            return None
        if listed_s and not times.is_named:
            # A duration may be in the unit of the times, and may be that of the whole recording.
            meanings = (listed_s, listed_s / per_s[units[0]])
            lengths = (end_s - start_s, length_s)
            if all(abs(one - other) > MAX_OVERSHOOT_S for one in meanings for other in lengths):
                raise UserError(
                    f"it runs {_shown(times)} {units[0]}, which its duration of {listed_s:g} s "
                    "contradicts. Fix them, and write numbers without thousands separators."
                )
        return start_s, None if times.end is None else end_s


def _is_possible(start_s: float, end_s: float, length_s: float) -> bool:
    is_within = start_s <= length_s and end_s <= length_s + MAX_OVERSHOOT_S
    return is_within or _is_whole(start_s, end_s, length_s)


def _is_whole(start_s: float, end_s: float, length_s: float) -> bool:
    tolerance_s = _ROUNDING_S if end_s <= length_s else DURATION_TOLERANCE_S
    return abs(end_s - start_s - length_s) <= tolerance_s


def _is_near(span_s: float, listed_s: float) -> bool:
    return abs(span_s - listed_s) <= min(DURATION_TOLERANCE_S, listed_s / 4)


def _shown(times: Times) -> str:
    return f"from {times.start:.15g}" + ("" if times.end is None else f" to {times.end:.15g}")
