"""A line ``<!-- figure: alt text -->`` after a Python block becomes the figure that the block draws."""

import io
import re
from contextlib import chdir, redirect_stderr, redirect_stdout
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import matplotlib.pyplot as plt
from sphinx.application import Sphinx

BLOCK = re.compile(r"^```python\n(.*?)^```$(?:\s*<!-- figure: (.*?) -->)?", re.MULTILINE | re.DOTALL)


def draw(app: Sphinx, page: str, source: list[str]) -> None:
    """Run a page's blocks as far as its last figure."""
    last = max((block.start() for block in BLOCK.finditer(source[0]) if block[2]), default=-1)
    namespace, folder = {"__name__": "example"}, Path(app.doctreedir, "figures")

    def run(block: re.Match[str]) -> str:
        if block.start() > last:
            return block[0]
        plt.close("all")
        exec(compile(block[1], page, "exec"), namespace)
        if not block[2]:
            return block[0]
        if not plt.get_fignums():
            raise ValueError(f"{page}: nothing is drawn for the figure {block[2]!r}")
        text = f"```python\n{block[1]}```"
        for number in plt.get_fignums():
            path = folder / f"{Path(page).name}-{block.start()}-{number}.svg"
            plt.figure(number).savefig(path)
            text += f"\n\n![{block[2]}](</{path.relative_to(app.srcdir).as_posix()}>)"
        return text

    folder.mkdir(parents=True, exist_ok=True)
    with (
        TemporaryDirectory() as scratch,
        chdir(scratch),
        redirect_stdout(io.StringIO()) as sink,
        redirect_stderr(sink),
    ):
        source[0] = BLOCK.sub(run, source[0])


def setup(app: Sphinx) -> dict[str, Any]:
    plt.switch_backend("agg")
    app.connect("source-read", draw)
    return {"parallel_read_safe": True}
