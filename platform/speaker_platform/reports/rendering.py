"""Fills the templates. Whatever is put into one is escaped for its format, so users' labels stay text."""

import re
from collections.abc import Iterable
from functools import cache

import jinja2

from speaker_platform.corpora.age_groups import DECADES
from speaker_platform.corpora.text import counted, printable
from speaker_platform.reports.scores import headline_metric


def format_metric(name: str, value: float) -> str:
    if name.endswith("accuracy"):
        return f"{value:.1%}"
    return f"{value:.2f}" if name.endswith("mae") else f"{value:.3f}"


def in_order(groups: Iterable[str]) -> list[str]:
    """Decades from young to old, and other groups by name."""
    places = {name: place for place, name in enumerate(DECADES)}
    return sorted(groups, key=lambda name: (places.get(name, len(places)), name))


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
    environment.globals |= {
        "shown": format_metric,
        "headline": headline_metric,
        "counted": counted,
        "in_order": in_order,
    }
    return environment


def _as_markdown_text(value: object) -> str:
    text = printable(str(value)).replace("&", "&amp;").replace("<", "&lt;")
    return re.sub(r"[\\`*\[\]|~$]|\b_|_\b|:(?=//)", r"\\\g<0>", text)
