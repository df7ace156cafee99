"""Self-contained HTML pages. Everything that reaches a template is escaped."""

import base64
from functools import cache
from pathlib import Path
from typing import Any

import jinja2

from voxwise.core.files import write_text
from voxwise.statistics.bootstrap import SPLIT_NAMES, with_interval
from voxwise.statistics.comparison import p_text


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("voxwise.reporting"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "interval": with_interval,
        "p": p_text,
        "svg": lambda text: f"data:image/svg+xml;base64,{base64.b64encode(text.encode()).decode()}",
    }
    environment.globals |= {"SPLIT_NAMES": SPLIT_NAMES}
    return environment


def write_page(path: Path, template: str, **content: Any) -> None:
    write_text(path, _environment().get_template(f"{template}.html").render(**content))
