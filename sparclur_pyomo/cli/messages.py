"""One-line messages on standard error."""

import sys
from collections.abc import Iterable


def say(kind: str, message: object) -> None:
    print(f"{kind}:", *str(message).splitlines(), file=sys.stderr)


def listed(items: Iterable[str], most: int = 8) -> str:
    """The first few items, and a count of the rest."""
    items = list(items)
    return ", ".join(items[:most]) + (f" and {len(items) - most} more" if len(items) > most else "")


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
