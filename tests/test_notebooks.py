"""The lessons and their solutions run without a warning, and are stored with their outputs."""

import json
import re
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

FOLDER = Path(__file__).parent.parent / "notebooks"
LESSONS = sorted(FOLDER.glob("*.ipynb"))
SOLUTIONS = sorted(FOLDER.glob("solutions/*.ipynb"))
# A kernel takes longer to start than most lessons take to run, so only one lesson gets one. This one
# calls both bundled solvers, whose output Pyomo has to capture from under Jupyter.
IN_JUPYTER = FOLDER / "03-your-own-solver-cut-or-loss.ipynb"


def each(paths):
    return pytest.mark.parametrize("path", paths, ids=lambda path: path.relative_to(FOLDER).as_posix())


def cells(path, kind):
    notebook = json.loads(path.read_text(encoding="utf-8"))
    return [cell for cell in notebook["cells"] if cell["cell_type"] == kind]


def source(path, kind):
    return "\n".join("".join(cell["source"]) for cell in cells(path, kind))


def count_figures(cell):
    return sum("image/png" in output.get("data", {}) for output in cell["outputs"])


def supports_in(text):
    """The printed lists. The prose relies on them, and unlike counts of nodes they should never change."""
    return re.findall(r"\[[^\[\]]*, [^\[\]]*\]", text)


def stored_supports(cell):
    return supports_in("".join("".join(output.get("text", "")) for output in cell["outputs"]))


def complaints(code_cells):
    outputs = [output for cell in code_cells for output in cell["outputs"]]
    return [output for output in outputs if "traceback" in output or output.get("name") == "stderr"]


@each([path for path in LESSONS + SOLUTIONS if path != IN_JUPYTER])
@pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning", "error::FutureWarning")
def test_it_runs_and_gives_the_stored_figures_and_supports(path, tmp_path, tune, monkeypatch, capsys):
    tune(patience_seconds=float("inf"))  # A slow machine is no reason for a warning.
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "notebook"}
    with plt.rc_context():
        for number, cell in enumerate(cells(path, "code"), 1):
            plt.close("all")
            exec(compile("".join(cell["source"]), f"{path.name}, cell {number}", "exec"), namespace)
            assert len(plt.get_fignums()) == count_figures(cell)
            assert supports_in(capsys.readouterr().out) == stored_supports(cell)
    plt.close("all")


def test_a_lesson_runs_in_jupyter(tmp_path, monkeypatch):
    nbformat, nbclient = pytest.importorskip("nbformat"), pytest.importorskip("nbclient")
    monkeypatch.delenv("MPLBACKEND", raising=False)
    notebook = nbformat.read(IN_JUPYTER, as_version=4)
    nbclient.NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()
    run = [cell for cell in notebook.cells if cell.cell_type == "code"]
    assert list(map(count_figures, run)) == list(map(count_figures, cells(IN_JUPYTER, "code")))
    assert list(map(stored_supports, run)) == list(map(stored_supports, cells(IN_JUPYTER, "code")))
    assert not complaints(run)


@each(LESSONS + SOLUTIONS)
def test_it_is_stored_as_run_and_its_links_lead_somewhere(path):
    code = cells(path, "code")
    assert [cell["execution_count"] for cell in code] == list(range(1, len(code) + 1))
    assert not complaints(code)
    links = re.findall(r"\]\((?!https?:)([^)#\s]+)", source(path, "markdown"))
    assert not [link for link in links if not (path.parent / link).exists()]
    assert f"]({path.relative_to(FOLDER).as_posix()})" in (FOLDER / "README.md").read_text(encoding="utf-8")


@each(LESSONS)
def test_a_lesson_says_what_it_takes_and_each_exercise_has_a_checked_solution(path):
    lesson, solutions = source(path, "markdown"), FOLDER / "solutions" / path.name
    assert "**Prerequisites:**" in lesson and "**Time:**" in lesson
    exercises = re.findall(r"^(\d)\. \*\*(.*?)\.?\*\*", lesson.partition("## Exercises")[2], re.MULTILINE)
    assert exercises == re.findall(r"^## (\d)\. (.*)$", source(solutions, "markdown"), re.MULTILINE)
    assert len(re.findall(r"^ *assert ", source(solutions, "code"), re.MULTILINE)) >= len(exercises) > 0


@each(LESSONS + SOLUTIONS)
def test_it_avoids_words_with_two_meanings(path):
    """A row could be an observation or a constraint, and s1 could be a feature or a binary."""
    assert not re.findall(r"\b(?:[Rr]ows?|s[1-6])\b", source(path, "markdown") + source(path, "code"))
