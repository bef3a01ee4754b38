"""Rendering of the Jinja templates in templates/."""

from typing import Any

import jinja2

_ENVIRONMENT = jinja2.Environment(
    loader=jinja2.PackageLoader("tymbal.hardware"),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)


def render_template(name: str, /, **variables: Any) -> str:
    """Render templates/`name`.jinja with `variables`."""
    return _ENVIRONMENT.get_template(f"{name}.jinja").render(variables)
