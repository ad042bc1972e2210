"""The cache of compiled kernels on disk.

numba's own cache misses a change to a function in another file, and trusts a damaged file. Its compiler
cannot be stopped safely either. So this cache takes its place, and on a miss waits for a child process to
compile. ``_cache``, ``_compiler``, ``_reduce`` and ``_rebuild`` are private to numba.
"""

import gc
import gzip
import hashlib
import inspect
import os
import pickle
import signal
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout, suppress
from importlib import import_module
from importlib.machinery import SourceFileLoader
from importlib.util import find_spec, module_from_spec
from pathlib import Path
from subprocess import DEVNULL, PIPE, Popen
from typing import Any

import numba
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.compiler_lock import global_compiler_lock
from numba.core.serialize import dumps
from numba.core.types import BaseFunction
from numba.misc.appdirs import user_cache_dir

from sparclur_pyomo.runtime.files import replacing

_CHILD = f"import sys; sys.path[:] = sys.argv[1:]; import {__name__} as cache; cache._answer_parent()"
_PATIENCE_SECONDS = 300
"""How long to wait for another process's compiler, which may have been suspended."""


class KernelCache(NullCache):
    """One file for each signature, named for all that its code depends on. gzip's checksum shows damage."""

    cache_path: Path | None = None
    """The folder that holds the kernel, if any does. numba shows it as ``kernel.stats.cache_path``."""

    def __init__(self, kernel: Any) -> None:
        self._kernel, source = kernel, Path(inspect.getfile(inspect.unwrap(kernel)))
        sources = [Path(__file__).with_name("compiler.py"), *sorted(_with_imports(source))]
        self.digest = hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()
        self._defaults = [source.parent / "__pycache__", Path(user_cache_dir("sparclur_pyomo", False))]

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        target_context.refresh()
        paths = self._paths(sig, target_context)
        if result := self._read(paths, target_context):
            return result
        with _taking_turns(self._kernel.__name__, paths):
            return self._read(paths, target_context) or self._compile(sig, paths, target_context)

    def _paths(self, signature: Any, context: Any) -> list[Path]:
        processor = context.codegen().magic_tuple()
        key = (self.digest, str(signature), processor, numba.__version__, sys.implementation.cache_tag)
        name = f"{self._kernel.__name__}-{hashlib.sha256(repr(key).encode()).hexdigest()[:32]}.nbc"
        chosen = numba.config.CACHE_DIR
        return [folder / name for folder in ([Path(chosen)] if chosen else self._defaults)]

    def _read(self, paths: list[Path], context: Any) -> Any:
        for path in paths:
            with suppress(Exception):  # A missing or damaged file is a miss, whatever it raises.
                result = _unpack(path.read_bytes(), context)
                self.cache_path = path.parent
                return result
        return None

    def _compile(self, signature: Any, paths: list[Path], context: Any) -> Any:
        kernel = self._kernel
        _announce(f"Compiling the kernel {kernel.__name__}")
        try:
            packed = _ask_child(kernel.__module__, kernel.__name__, self.digest, dumps(signature))
            result = _unpack(packed, context)
        except (OSError, EOFError):
            result = kernel._compiler.compile(signature, None)
            packed = _pack(result)
        for path in paths:
            with suppress(OSError):
                with replacing(path) as draft:
                    draft.write_bytes(packed)
                self.cache_path = path.parent
                break
        return result


def _with_imports(source: Path) -> set[Path]:
    """A source file, and those in its folder that it imports, directly or not."""
    siblings, found = {path.stem: path for path in source.parent.glob("*.py")}, [source]
    for path in found:
        code: Any = SourceFileLoader(path.stem, str(path)).get_code(path.stem)
        named = {siblings.get(name.rpartition(".")[2], path) for name in code.co_names}
        found.extend(named.difference(found))
    return set(found)


@contextmanager
def _taking_turns(name: str, paths: list[Path]) -> Iterator[None]:
    """Lock the first of these files whose folder can be written. The system unlocks it if we are killed."""
    from filelock import FileLock, Timeout  # It is slow to import, and only a miss needs it.

    with ExitStack() as stack:
        for path in paths:
            with suppress(OSError, NotImplementedError):  # The second is from a file system without locks.
                path.parent.mkdir(parents=True, exist_ok=True)
                lock = FileLock(path.with_suffix(".lock"))
                try:
                    stack.enter_context(lock.acquire(timeout=0))
                except Timeout:
                    _announce(f"Waiting for another process to compile the kernel {name}")
                    stack.enter_context(lock.acquire(timeout=_PATIENCE_SECONDS))
                break
        yield


def _announce(delay: str) -> None:
    print(f"{delay}, outside any time limit.\n", end="", file=sys.stderr, flush=True)


def _pack(result: Any) -> bytes:
    return gzip.compress(dumps(result._reduce()), compresslevel=1)


def _unpack(packed: bytes, context: Any) -> Any:
    return CompileResult._rebuild(context, *pickle.loads(gzip.decompress(packed)))


def _ask_child(*request: Any) -> bytes:
    """Wait while a child process compiles. Ctrl-C kills it at once, even inside LLVM."""
    command = [sys.executable or "", "-c", _CHILD, *map(str, sys.path)]
    with Popen(command, stdin=PIPE, stdout=PIPE, stderr=DEVNULL) as child:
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
    """This process does nothing else, so it can take liberties with Python and numba."""
    gc.disable()  # Compiling makes millions of objects, and little garbage.
    _remember_call_types()
    with redirect_stdout(sys.stderr):
        module, name, digest, signature = pickle.load(sys.stdin.buffer)
        kernel = getattr(_import_alone(module), name)
        if kernel._cache.digest != digest:
            sys.exit("the kernel's sources have changed since the parent imported them")
        with global_compiler_lock:
            # Unpickled any earlier, the signature's classes would import the packages around the kernel.
            result = kernel._compiler.compile(pickle.loads(signature), None)
    sys.stdout.buffer.write(_pack(result))
    sys.stdout.flush()
    os._exit(0)  # The parent would otherwise wait while all those objects are freed.


def _remember_call_types() -> None:
    """numba otherwise tries every overload of an operator, each time that it meets one."""
    resolve, known = BaseFunction.get_call_type, {}

    def get_call_type(function: Any, context: Any, arguments: Any, keywords: Any) -> Any:
        key = (function, tuple(arguments), tuple(dict(keywords).items()))
        if key not in known:
            known[key] = resolve(function, context, arguments, keywords)
        return known[key]

    BaseFunction.get_call_type = get_call_type


def _import_alone(module: str) -> Any:
    """Import a module without running the packages around it, which would import most of ours."""
    parts = module.split(".")
    for package in (".".join(parts[:k]) for k in range(1, len(parts))):
        if package not in sys.modules and (spec := find_spec(package)):
            sys.modules[package] = module_from_spec(spec)
    return import_module(module)
