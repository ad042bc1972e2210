"""The cache of kernels, tried on one that compiles in a moment."""

import importlib
import io
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import redirect_stderr

import numba
import numpy as np
import pytest

from sparclur_pyomo.runtime.clock import deferring_ctrl_c, paused

ENTRY = """
from sparclur_pyomo.runtime.compiler import entry
from tiny_callee import shift

@entry
def tiny(x):
    return shift(x)
"""
BY_REFERENCE = """
from typing import NamedTuple
from sparclur_pyomo.runtime.compiler import by_reference, compiled, entry

Inner = by_reference(NamedTuple("Inner", [("values", object), ("scale", float)]))
Outer = by_reference(NamedTuple("Outer", [("flag", bool), ("inner", Inner), ("total", object)]))

class Idle(Outer):
    flag = False

@compiled
def add(inner, total):
    for value in inner.values:
        total[1, 0] += inner.scale * value

@entry
def tiny(outer):
    if outer.flag:
        add(outer.inner, outer.total)
    return len(outer.inner.values) + outer.flag
"""
IN_A_PACKAGE = """
from typing import NamedTuple
from sparclur_pyomo.runtime.compiler import entry

Pair = NamedTuple("Pair", [("first", int), ("second", int)])

@entry
def tiny(pair):
    return pair.first + pair.second
"""
CALLEE = """
from sparclur_pyomo.runtime.compiler import compiled

@compiled
def shift(x):
    return x + {}
"""


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Returns a function that writes the kernel's sources to a new folder, and imports them afresh."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "cache"))

    def fresh(step=1, entry=ENTRY, unrelated=""):
        folder = tmp_path / f"copy{len(list(tmp_path.iterdir()))}"
        folder.mkdir()
        (folder / "tiny_entry.py").write_text(entry)
        (folder / "tiny_other.py").write_text(unrelated)
        (folder / "tiny_callee.py").write_text(CALLEE.format(step))
        monkeypatch.syspath_prepend(folder)
        for name in ("tiny_entry", "tiny_callee"):
            sys.modules.pop(name, None)
        return importlib.import_module("tiny_entry").tiny

    return fresh


@pytest.fixture
def no_child(monkeypatch):
    monkeypatch.setattr(sys, "executable", None)


def test_a_child_compiles_once_for_all_copies_of_the_sources(load, capfd):
    kernel, threads = load(), threading.active_count()
    assert kernel(1) == 2 and not kernel.stats.cache_misses and threading.active_count() == threads
    out, err = capfd.readouterr()
    assert not out and len(err.splitlines()) == 1
    assert load()(1) == 2 and capfd.readouterr() == ("", "")


def test_the_child_does_not_run_the_package_around_a_kernel(load, tmp_path, monkeypatch):
    package, runs = tmp_path / "tiny_package", tmp_path / "runs"
    package.mkdir()
    (package / "__init__.py").write_text(f"with open({str(runs)!r}, 'a') as file:\n    file.write('run')")
    (package / "kernel.py").write_text(IN_A_PACKAGE)
    monkeypatch.syspath_prepend(tmp_path)
    module = importlib.import_module("tiny_package.kernel")
    assert module.tiny(module.Pair(1, 2)) == 3 and runs.read_text() == "run"


def test_a_change_to_a_callee_in_another_file_is_noticed(load, no_child):
    assert (load(1)(1), load(5)(1)) == (2, 6)


def test_a_change_to_a_file_that_the_kernel_does_not_import_costs_nothing(load, no_child, capsys):
    assert (load(unrelated="a = 1")(1), load(unrelated="a = 2")(1)) == (2, 2)
    assert capsys.readouterr().err.count("Compiling") == 1


def test_a_tuple_that_is_passed_by_reference_keeps_its_fields_and_its_constants(load, no_child):
    kernel = load(entry=BY_REFERENCE)
    module, values = sys.modules["tiny_entry"], np.arange(3, dtype=np.int8)
    for scale in (2, 0.5):  # Each type of field makes another kernel.
        total = np.zeros((2, 1))
        fields = (True, module.Inner(values, scale), total)
        assert [kernel(kind(*fields)) for kind in (module.Idle, module.Outer, module.Idle)] == [3, 4, 3]
        assert total.tolist() == [[0], [3 * scale]]


@pytest.mark.parametrize(
    "damage",
    [lambda b: b"", lambda b: b[: len(b) // 2], lambda b: b"text", lambda b: b[:900] + bytes(8) + b[908:]],
)
def test_a_damaged_file_costs_one_compile(damage, load, no_child, tmp_path, capsys):
    load()(1)
    (file,) = (tmp_path / "cache").glob("*.nbc")
    file.write_bytes(damage(file.read_bytes()))
    assert (load()(1), load()(1)) == (2, 2) and capsys.readouterr().err.count("Compiling") == 2


def test_a_cache_that_cannot_be_written_costs_a_compile(load, tmp_path):
    (tmp_path / "cache").write_text("a file, where a folder should be")
    kernel = load()
    assert kernel(1) == 2 and kernel.stats.cache_path is None


def stalling(tmp_path):
    """A kernel whose compiler names its process in the link `child`, and then waits for the file `go`."""
    return f"""
import os, sys, time
if "_answer_parent" in " ".join(sys.orig_argv):
    os.symlink(str(os.getpid()), {str(tmp_path / "child")!r})
    while not os.path.exists({str(tmp_path / "go")!r}):
        time.sleep(0.01)
{ENTRY}"""


def wait_for(condition):
    while not condition():
        time.sleep(0.01)


def press_ctrl_c():
    signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)


def once(condition, action):
    threading.Thread(target=lambda: (wait_for(condition), action()), daemon=True).start()


def test_ctrl_c_kills_the_compiler_even_where_a_solver_defers_it(load, tmp_path):
    kernel = load(entry=stalling(tmp_path))
    once((tmp_path / "child").is_symlink, press_ctrl_c)
    with deferring_ctrl_c(), pytest.raises(KeyboardInterrupt), paused():
        kernel(1)
    assert not kernel.signatures
    with pytest.raises(ProcessLookupError):
        os.kill(int(os.readlink(tmp_path / "child")), 0)


@pytest.mark.parametrize("killed", [False, True])
def test_a_process_waits_for_another_that_compiles_the_same_kernel(killed, load, tmp_path, monkeypatch):
    kernel, said = load(entry=stalling(tmp_path)), io.StringIO()
    variables = {"NUMBA_CACHE_DIR": str(tmp_path / "cache"), "PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, "-c", "import tiny_entry; tiny_entry.tiny(1)"]
    monkeypatch.setattr(sys, "executable", None)
    with subprocess.Popen(command, env=os.environ | variables) as other, redirect_stderr(said):
        try:
            wait_for((tmp_path / "child").is_symlink)
            once(lambda: "Waiting" in said.getvalue(), press_ctrl_c)
            with pytest.raises(KeyboardInterrupt):
                kernel(1)
            once(
                lambda: said.getvalue().count("Waiting") == 2,
                other.kill if killed else (tmp_path / "go").touch,
            )
            assert kernel(1) == 2
        finally:
            (tmp_path / "go").touch()
    assert said.getvalue().count("Compiling") == killed
