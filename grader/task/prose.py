"""Fill in the figures of a spec's prose, as in "A call reads {{ weight_bytes | bytes }} of weights"."""

import re
from collections.abc import Mapping
from dataclasses import fields, replace
from typing import TYPE_CHECKING, Any

from grader.core.text import in_bytes

if TYPE_CHECKING:
    from spec import MegaSpec

_FIGURE = re.compile(r"\{\{ (.+?) \}\}")


def templates(spec: "MegaSpec") -> dict[str, str]:
    """The fields of prose that hold a figure to fill in."""
    values = {field.name: getattr(spec, field.name) for field in fields(spec) if field.name != "model_src"}
    return {name: text for name, text in values.items() if isinstance(text, str) and _FIGURE.search(text)}


def with_figures(spec: "MegaSpec", names: Mapping[str, Any]) -> "MegaSpec":
    filled: dict[str, Any] = {
        field: _FIGURE.sub(lambda found: _figure(found[1], names) or found[0], text)
        for field, text in templates(spec).items()
    }
    return replace(spec, **filled)


def _figure(expression: str, names: Mapping[str, Any]) -> str | None:
    """None if the braces hold something else, such as code, which then stays as it is."""
    import jinja2

    environment = jinja2.Environment(undefined=jinja2.StrictUndefined)
    environment.filters["bytes"] = in_bytes
    try:
        value = environment.compile_expression(expression)(names)
    except jinja2.TemplateError:
        return None
    if isinstance(value, int | float) and not isinstance(value, bool):
        return f"{value:,.10g}"
    return None if value is None else str(value)
