"""The cache of kernels, tried on one that compiles in a moment."""

import importlib
import os
import signal
import sys
import threading
import time

import numba
import pytest

from sparclur_pyomo.runtime.clock import on_ctrl_c, paused

ENTRY = """
from sparclur_pyomo.runtime.compiler import entry
from tiny_callee import shift

@entry
def tiny(x):
    return shift(x)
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

    def fresh(step=1, prefix=""):
        folder = tmp_path / f"copy{len(list(tmp_path.iterdir()))}"
        folder.mkdir()
        (folder / "tiny_entry.py").write_text(prefix + ENTRY)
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


def test_a_change_to_a_callee_in_another_file_is_noticed(load, no_child):
    assert (load(1)(1), load(5)(1)) == (2, 6)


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


def test_ctrl_c_kills_the_compiler_even_where_a_solver_defers_it(load, tmp_path):
    marker = tmp_path / "child"
    stall = f"import os, time\nif os.getpid() != {os.getpid()}:\n"
    stall += f"    os.symlink(str(os.getpid()), {str(marker)!r})\n    time.sleep(60)\n"
    kernel, noted = load(prefix=stall), []

    def press():
        while not marker.is_symlink():
            time.sleep(0.01)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    threading.Thread(target=press, daemon=True).start()
    with on_ctrl_c(lambda: noted.append(True)), pytest.raises(KeyboardInterrupt), paused():
        kernel(1)
    assert noted and not kernel.signatures
    with pytest.raises(ProcessLookupError):
        os.kill(int(os.readlink(marker)), 0)
