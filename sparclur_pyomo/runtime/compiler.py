"""numba's decorators for the kernels, and their cache on disk.

numba's own cache misses a change to a function in another file, and trusts a damaged file. Its compiler
cannot be stopped safely either. So this cache takes its place, and on a miss waits for a child process to
compile. ``_cache``, ``_reduce``, ``_rebuild`` and three of the options are private to numba.
"""

import gzip
import hashlib
import inspect
import pickle
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from importlib import import_module
from pathlib import Path
from subprocess import DEVNULL, PIPE, Popen
from typing import Any

import numba
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.serialize import dumps
from numba.misc.appdirs import user_cache_dir

# The kernels allocate nothing, so they can do without reference counts, which threads would contend for.
_OPTIONS: Any = {
    "nogil": True,
    "error_model": "numpy",
    "fastmath": {"reassoc", "contract", "nsz", "arcp"},
    "_nrt": False,
    "no_cfunc_wrapper": True,
}
# Python calls only entry points. Wrappers for the other functions would take longer to compile than they do.
compiled = numba.njit(no_cpython_wrapper=True, **_OPTIONS)
inlined = numba.njit(no_cpython_wrapper=True, forceinline=True, **_OPTIONS)

_CHILD = f"import sys; sys.path[:] = sys.argv[1:]; import {__name__} as jit; jit._answer_parent()"


def entry(function: Callable[..., Any]) -> Any:
    """Make a kernel that Python can call. All the compiled code that it uses must be in its own folder."""
    kernel = numba.njit(**_OPTIONS)(function)
    kernel._cache = _Cache(function)
    return kernel


class _Cache(NullCache):
    """One file for each signature, named for all that its code depends on. gzip's checksum shows damage."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._module, self._name = function.__module__, function.__name__
        package = Path(inspect.getfile(function)).parent
        sources = [Path(__file__), *sorted(package.glob("*.py"))]
        self.digest = hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()
        self._defaults = [package / "__pycache__", Path(user_cache_dir("sparclur_pyomo", appauthor=False))]
        self._folder: Path | None = None

    @property
    def cache_path(self) -> Path | None:
        """The folder that holds the kernel, if any does. numba shows it as ``kernel.stats.cache_path``."""
        return self._folder

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        """The compiled kernel. None, where no child process can make it, leaves numba to compile it here."""
        target_context.refresh()
        paths = self._paths(sig, target_context)
        for path in paths:
            with suppress(Exception):  # A missing or damaged file is a miss, whatever it raises.
                result = _unpack(path.read_bytes(), target_context)
                self._folder = path.parent
                return result
        print(f"Compiling the kernel {self._name}, outside any time limit.", file=sys.stderr, flush=True)
        with suppress(OSError, EOFError):
            packed = _ask_child(self._module, self._name, self.digest, sig)
            self._save(paths, packed)
            return _unpack(packed, target_context)
        return None

    def save_overload(self, sig: Any, cres: Any) -> None:
        self._save(self._paths(sig, cres.target_context), _pack(cres))

    def _paths(self, signature: Any, context: Any) -> list[Path]:
        processor = context.codegen().magic_tuple()
        key = (self.digest, str(signature), processor, numba.__version__, sys.implementation.cache_tag)
        name = f"{self._name}-{hashlib.sha256(repr(key).encode()).hexdigest()[:32]}.nbc"
        chosen = numba.config.CACHE_DIR
        return [folder / name for folder in ([Path(chosen)] if chosen else self._defaults)]

    def _save(self, paths: list[Path], packed: bytes) -> None:
        for path in paths:
            with suppress(OSError):
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(packed)
                self._folder = path.parent
                return


def _pack(result: Any) -> bytes:
    return gzip.compress(dumps(result._reduce()))


def _unpack(packed: bytes, context: Any) -> Any:
    return CompileResult._rebuild(context, *pickle.loads(gzip.decompress(packed)))


def _ask_child(*request: Any) -> bytes:
    """Wait while a child process compiles. Ctrl-C kills it at once, even inside LLVM."""
    command = [sys.executable or "", "-c", _CHILD, *map(str, sys.path)]
    with _raising_interrupts(), Popen(command, stdin=PIPE, stdout=PIPE, stderr=DEVNULL) as child:
        try:
            packed = child.communicate(dumps(request))[0]
        finally:
            child.kill()
            child.wait()
    if child.returncode == -signal.SIGINT:
        raise KeyboardInterrupt
    if child.returncode:
        raise ChildProcessError
    return packed


def _answer_parent() -> None:
    with redirect_stdout(sys.stderr):
        module, name, digest, signature = pickle.load(sys.stdin.buffer)
        kernel = getattr(import_module(module), name)
        if kernel._cache.digest != digest:
            sys.exit("the kernel's sources have changed since the parent imported them")
        result = numba.njit(signature, **_OPTIONS)(kernel.py_func).overloads[signature]
    sys.stdout.buffer.write(_pack(result))


@contextmanager
def _raising_interrupts() -> Iterator[None]:
    """Make Ctrl-C raise, even in a solver's callback, where it is otherwise noted and acted on later."""
    previous = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(previous):
        yield
        return

    def interrupt(number: int, frame: Any) -> None:
        previous(number, frame)
        raise KeyboardInterrupt

    signal.signal(signal.SIGINT, interrupt)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous)
