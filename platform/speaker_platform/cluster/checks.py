"""What is wrong with a cluster file, found before any machine is started."""

import re
from collections.abc import Iterator
from typing import Any

PLACEHOLDER = "FILL_IN"
# It becomes part of the names of a folder, a cloud role and a key.
_NAME = re.compile(r"[A-Za-z0-9][\w-]{0,39}", re.ASCII)


def file_problems(config: dict[str, Any]) -> list[str]:
    problems = [f"{place}: replace {PLACEHOLDER} as the comment there says" for place in unfilled_places(config)]
    if not _NAME.fullmatch(config["cluster_name"]):
        problems.append(f"cluster_name: use up to 40 letters, digits, - and _, not {config['cluster_name']!r}")
    if config.get("auth_mode") != "token":
        problems.append("auth_mode: must be token, or anyone who reaches Ray's ports can run code on the cluster")
    return problems


def unfilled_places(config: dict[str, Any]) -> list[str]:
    return list(_unfilled(config, ""))


def _unfilled(value: Any, place: str) -> Iterator[str]:
    if isinstance(value, dict):
        for key, each in value.items():
            yield from _unfilled(each, f"{place}.{key}".lstrip("."))
    elif PLACEHOLDER in str(value):
        yield place
