"""How scores are worded, and the templates that show them. What is put into a template is escaped for its format."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache

import jinja2

from speaker_platform.corpora.age_groups import DECADES
from speaker_platform.corpora.text import counted, printable
from speaker_trainers.tasks.objective import LATENCY

_UNITS = {"age": "years", "height": "cm"}


def format_metric(name: str, value: float) -> str:
    if name.endswith("accuracy"):
        return f"{value:.1%}"
    if name == LATENCY:
        return f"{value:.1f}"
    return f"{value:.2f}" if name.endswith("mae") else f"{value:.3f}"


def unit_of(name: str) -> str:
    """Of a metric such as `age_mae`. Empty for a ratio, and for a column of the user's, whose unit is not known."""
    if name == LATENCY:
        return "ms"
    task, _, metric = name.rpartition("_")
    return _UNITS.get(task, "") if metric in ("mae", "rmse") else ""


def format_with_unit(name: str, value: float) -> str:
    """Such as `3.41 years` or `83.3%`."""
    return f"{format_metric(name, value)} {unit_of(name)}".strip()


def metric_label(name: str, *, unit: bool = True) -> str:
    """A column's or an axis's title, such as `age MAE (years)` for `age_mae`."""
    rest, _, last = name.rpartition("_")
    if last in ("mae", "rmse", "f1"):
        name_in_words = f"{rest} {last.upper()}"
    elif last in ("accuracy", "precision", "recall"):
        name_in_words = f"{rest} {last}"
    else:
        name_in_words = name
    return f"{name_in_words} ({unit_of(name)})" if unit and unit_of(name) else name_in_words


def format_setting(value: object) -> str:
    """A setting's value, with three digits if it is a fraction."""
    if isinstance(value, float):
        return f"{value:.3g}" if abs(value) < 1000 else f"{value:.0f}"
    return str(value)


def setting_label(name: str) -> str:
    return "duration (seconds)" if name == "duration" else name


def in_order(groups: Iterable[str]) -> list[str]:
    """Decades from young to old, and other groups by name."""
    places = {name: place for place, name in enumerate(DECADES)}
    return sorted(groups, key=lambda name: (places.get(name, len(places)), name))


def listed(words: Iterable[object]) -> str:
    """Such as `age, gender and accent`."""
    *others, last = map(str, words)
    return f"{', '.join(others)} and {last}" if others else last


@dataclass(frozen=True)
class Table:
    """Cells that are ready to show, in HTML or Markdown. The first column names the row."""

    columns: list[str]
    rows: list[list[str]]
    title: str = ""

    def aligned(self) -> list[str]:
        """As lines of plain text, for a fixed-width font."""
        lines = [list(map(printable, row)) for row in (self.columns, *self.rows)]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        return ["  ".join(map(str.ljust, line, widths)).rstrip() for line in lines]


def render(template: str, **values: object) -> str:
    return _environment(is_html=template.endswith(".html")).get_template(template).render(values)


@cache
def _environment(*, is_html: bool) -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("speaker_platform.reports"),
        autoescape=is_html,
        finalize=None if is_html else _as_markdown_text,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals |= {"label": metric_label, "unit_of": unit_of, "counted": counted, "listed": listed}
    environment.filters["verbatim"] = _Verbatim
    return environment


class _Verbatim(str):
    """Text for a Markdown code block, where nothing is markup and an escape would show."""


def _as_markdown_text(value: object) -> str:
    text = printable(str(value))
    if isinstance(value, _Verbatim):
        return text
    text = text.replace("&", "&amp;").replace("<", "&lt;")
    return re.sub(r"[\\`*\[\]|~$]|\b_|_\b|:(?=//)", r"\\\g<0>", text)
