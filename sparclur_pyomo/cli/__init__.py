"""The ``sparclur-pyomo`` command. Each subcommand is imported only when it runs, so that help is instant."""

import io
import os
import sys
import warnings
from collections.abc import Iterable, Sequence
from contextlib import redirect_stdout
from pkgutil import resolve_name

from sparclur_pyomo.cli.arguments import build_parser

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
            answer = resolve_name(f"{__name__}.{args.run}")(args)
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


def say(kind: str, message: object) -> None:
    """A note, a warning or an error, as one line on standard error."""
    print(f"{kind}:", *str(message).splitlines(), file=sys.stderr)


def listed(items: Iterable[str], most: int = 8) -> str:
    """The first few items, and a count of the rest."""
    items = list(items)
    return ", ".join(items[:most]) + (f" and {len(items) - most} more" if len(items) > most else "")


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
