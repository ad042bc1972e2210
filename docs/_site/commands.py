"""The command line's page gets each command's own ``--help``."""

import io
import os
import re
from contextlib import redirect_stdout, suppress
from textwrap import indent
from typing import Any

from sphinx.application import Sphinx

from sparclur_pyomo.cli.arguments import build_parser


def add_help(app: Sphinx, page: str, source: list[str]) -> None:
    if page != "docs/reference/api/command-line":
        return
    os.environ["COLUMNS"] = "78"
    parser = build_parser()
    for command in re.findall(r"^    (\w+)", parser.format_help(), re.MULTILINE):
        with redirect_stdout(io.StringIO()) as text, suppress(SystemExit):
            parser.parse_args([command, "--help"])
        source[0] += (
            f"\n{command}\n{'-' * len(command)}\n\n.. code:: text\n\n{indent(text.getvalue(), '   ')}"
        )


def setup(app: Sphinx) -> dict[str, Any]:
    app.connect("source-read", add_help)
    return {"parallel_read_safe": True}
