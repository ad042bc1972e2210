"""A suite's Markdown summary."""

from collections.abc import Iterable
from types import ModuleType
from typing import Any

import pandas as pd

from benchmarks.suite import Target
from benchmarks.suites import headline


def summary(
    suite: ModuleType, frame: pd.DataFrame, *, command: str, size: str, planned: int, notes: Iterable[str]
) -> str:
    done = frame["case"].nunique()
    parts = [f"## {headline(suite).removesuffix('.')}", (suite.__doc__ or "").partition("\n")[2].strip()]
    parts.append(f"    {command}")
    if done < planned:
        parts.append(f"**Incomplete: {done} of {planned} cases.**")
    parts += notes
    tables = suite.table(frame)
    for title, table in tables.items() if isinstance(tables, dict) else [("", tables)]:
        parts += [title and f"**{title}**", markdown(table)]
    if targets := list(suite.targets(frame)):
        rows = [(t.goal, t.measured, verdict(t, size, done == planned)) for t in targets]
        parts.append(markdown(pd.DataFrame(rows, columns=["Target", "Measured", "Verdict"])))
    machine, commits, versions = ("; ".join(frame[c].unique()) for c in ("hardware", "commit", "versions"))
    parts.append(f"Measured on {machine}, at commit {commits}, with {versions}.")
    return "\n\n".join(filter(None, parts)) + "\n"


def verdict(target: Target, size: str, complete: bool) -> str:
    """Only a complete run at the full size can meet a target outright."""
    if target.met is None:
        return "reported"
    word = "met" if target.met else "**missed**"
    if size != "full":
        return f"{word} at the {size} size"
    return word if complete or not target.met else "met so far"


def markdown(table: pd.DataFrame) -> str:
    """A pipe table. An index is shown if it has a name."""
    if any(table.index.names):
        table = table.reset_index()
    header = [" ".join(map(str, name)).strip() if isinstance(name, tuple) else name for name in table.columns]
    lines = [header, ["---"] * len(header), *table.itertuples(index=False)]
    return "\n".join("| " + " | ".join(map(_cell, line)) + " |" for line in lines)


def _cell(value: Any) -> str:
    if pd.isna(value):
        return ""
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3g}"
    return str(value).replace("|", r"\|")
