"""The manual's examples run and print what they say, its links lead somewhere, and it has every export."""

import inspect
import re
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

import sparclur_pyomo as sp

ROOT = Path(__file__).parent.parent
MANUAL = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def name(page):
    return page.relative_to(ROOT).as_posix()


def examples(page):
    """A page's Python blocks as one script, each line where the page has it, for the sake of tracebacks."""
    text, script = page.read_text(encoding="utf-8"), ""
    for block in FENCE.finditer(text):
        if block[1] == "python":
            script += "\n" * (text.count("\n", 0, block.start(2)) - script.count("\n")) + block[2]
    return script


def prose(page):
    return FENCE.sub("", page.read_text(encoding="utf-8"))


def anchors(page):
    headings = re.findall(r"^#+ (.*)$", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [page for page in MANUAL if examples(page)], ids=name)
def test_examples_run_and_print_the_lists_in_their_comments(page, tmp_path, monkeypatch):
    script = examples(page)
    code = compile(script, str(page), "exec")
    printed = {}

    def record(*values):
        printed[inspect.currentframe().f_back.f_lineno] = " ".join(map(str, values))

    monkeypatch.chdir(tmp_path)
    # Under this name, the examples that start worker processes are passed over.
    exec(code, {"__name__": "example", "print": record})
    plt.close("all")
    for number, line in enumerate(script.split("\n"), 1):
        if promised := re.fullmatch(r"print\(.*\) +# (\[.*\])", line):
            assert printed[number] == promised[1], f"{name(page)}:{number}"


@pytest.mark.parametrize(
    "page", sorted({*MANUAL, *ROOT.glob("*.md"), *ROOT.glob("[!.]*/README.md")}), ids=name
)
def test_relative_links_lead_somewhere(page):
    broken = []
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose(page)):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    assert not broken


def test_the_reference_has_every_export():
    reference = "".join(page.read_text(encoding="utf-8") for page in ROOT.glob("docs/reference/api/*.rst"))
    named = re.findall(r"^\.\. auto\w+:: (?:sparclur_pyomo\.)?(\w+)(?:\(\))?$", reference, re.MULTILINE)
    assert sorted(named) == sorted(sp.__all__)


@pytest.mark.parametrize("function", [sp.Problem, sp.solve, sp.compare, sp.logic_rules])
def test_a_docstring_explains_every_argument(function):
    entries = re.findall(r"^[\w, ]+(?=\n    )", inspect.getdoc(function), re.MULTILINE)
    assert {*inspect.signature(function).parameters} <= {"problem", *", ".join(entries).split(", ")}
