"""The ``sparclur-pyomo`` command. Each subcommand is imported only when it runs, so that help is instant."""

import io
import os
import sys
import warnings
from collections.abc import Sequence
from contextlib import redirect_stdout
from pkgutil import resolve_name

from sparclur_pyomo.cli.arguments import build_parser
from sparclur_pyomo.cli.messages import say

__all__ = ["main"]

INTERRUPTED = 130


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        args = build_parser().parse_args(argv)
    except SystemExit as stop:
        return int(stop.code or 0)
    try:
        # Standard output holds the answer alone, whatever a library prints along the way.
        with redirect_stdout(sys.stderr), warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: say("warning", message)
            answer = resolve_name(f"{__name__}.commands.{args.run}")(args)
        if answer:
            print(answer, flush=True)
    except BrokenPipeError:
        # A reader such as `head` has closed the pipe. This keeps Python's flush at exit from failing too.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except KeyboardInterrupt:
        say("error", "interrupted")
        return INTERRUPTED
    except OSError as error:
        say("error", f"{error.filename}: {error.strerror}" if error.filename else error)
        return 1
    except (ValueError, TypeError, RuntimeError, ImportError, MemoryError) as error:
        say("error", str(error) or type(error).__name__)
        return 1
    return 0
