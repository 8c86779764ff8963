"""Parsers of options' values, for argparse, and a time as the terminal shows it."""

import argparse
import re
from collections.abc import Callable

_SECONDS = {"h": 3600, "m": 60, "s": 1}
_POWERS = {"k": 1, "m": 2, "g": 3, "t": 4}
_PART = r"(\d+(?:\.\d+)?) *(h(?:ours?|rs?)?|m(?:in(?:ute)?s?)?|s(?:ec(?:ond)?s?)?) *"


def duration(text: str) -> float:
    if re.fullmatch(f"({_PART})+", text.strip().lower()):
        seconds = sum(float(number) * _SECONDS[unit[0]] for number, unit in re.findall(_PART, text.lower()))
        if seconds > 0:
            return seconds
    raise argparse.ArgumentTypeError(f"expected a time with its unit, such as 90s, 10m or 1h30m, not {text!r}")


def milliseconds(text: str) -> float:
    if found := re.fullmatch(r"(\d{1,9}(?:\.\d+)?) *(m?)s(?:ecs?)?", text.strip().lower()):
        count = float(found[1]) * (1 if found[2] else 1000)
        if count > 0:
            return count
    raise argparse.ArgumentTypeError(f"expected a time with its unit, such as 20ms or 0.5s, not {text!r}")


def size(text: str) -> int:
    found = re.fullmatch(r"(\d{1,12}(?:\.\d+)?) *([kmgt])(i?)b?", text.strip().lower())
    if found:
        number, prefix, is_binary = found.groups()
        base = 1024 if is_binary else 1000
        count = int(float(number) * base ** _POWERS[prefix])
        if count > 0:
            return count
    raise argparse.ArgumentTypeError(f"expected a size with its unit, such as 50MB or 4GiB, not {text!r}")


def at_least(lowest: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if re.fullmatch(r"[0-9]{1,15}", text) and int(text) >= lowest:
            return int(text)
        raise argparse.ArgumentTypeError(f"expected a whole number from {lowest} up, not {text!r}")

    return parse


def clock(seconds: float) -> str:
    minutes, seconds = divmod(max(0, round(seconds)), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}" if minutes >= 60 else f"{minutes}:{seconds:02}"
