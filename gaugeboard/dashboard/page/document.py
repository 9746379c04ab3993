"""The page as one document, with its script, its style and plotly.js inside."""

import base64
import gzip
import json
import secrets
from functools import cache
from importlib import resources
from typing import Any

import jinja2
from plotly.offline import get_plotlyjs

from .wire import encoded


@cache
def _parts() -> dict[str, Any]:
    folder = resources.files(__package__)
    # An import map lets the modules find each other with no server and no bundler.
    modules = {
        f"page/{file.name.removesuffix('.js')}": "data:text/javascript;base64,"
        + base64.b64encode(file.read_bytes()).decode()
        for file in folder.joinpath("script").iterdir()
        if file.name.endswith(".js")
    }
    environment = jinja2.Environment(autoescape=True, trim_blocks=True)
    return {
        "template": environment.from_string(folder.joinpath("page.html").read_text("utf-8")),
        "style": folder.joinpath("page.css").read_text("utf-8"),
        "modules": json.dumps({"imports": modules}),
        "plotly": get_plotlyjs(),
    }


def document(title: str, contents: Any = None) -> str:
    """Without `contents`, the page asks its server."""
    packed = contents and base64.b64encode(gzip.compress(encoded(contents), 6)).decode()
    parts = _parts()
    return parts["template"].render(
        parts, title=title, contents=packed, nonce=secrets.token_hex(16)
    )
