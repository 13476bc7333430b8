"""The Jinja templates from which tools write prompts, starters, generated tasks and exports."""

from pathlib import Path
from typing import Any

import jinja2

_environment = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).parent),
    undefined=jinja2.StrictUndefined,
    keep_trailing_newline=True,
    trim_blocks=True,
)


def rendered(name: str, /, **values: Any) -> str:
    """`name` is the template's path in `tools/`, without its `.jinja`."""
    return _environment.get_template(f"{name}.jinja").render(values)
