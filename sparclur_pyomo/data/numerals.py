"""Spotting numbers in text."""

import re
from collections.abc import Mapping


def number_pattern(decimal: str = ".", thousands: str | None = None) -> re.Pattern[str]:
    """Matches a number that is written with these marks. A space may always separate thousands."""
    mark = rf"[\s{thousands or ''}]"
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:{mark}\d{{3}})+)"
    return re.compile(rf"[-+−]?(?:{whole}(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:[eE][-+−]?\d+)?")


def share_of_numbers(counts: Mapping[str, int], pattern: re.Pattern[str]) -> float:
    """The share of a column's cells that match the pattern, given how often each text occurs."""
    return sum(count for text, count in counts.items() if pattern.fullmatch(text)) / sum(counts.values())
