"""A suite's CSV file, which is whole on disk after every case."""

import csv
from pathlib import Path

import pandas as pd

from benchmarks.suite import Case, Row


def case_id(case: Case) -> str:
    return " ".join(f"{name}={value}" for name, value in case.items())


class Store:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._rows: dict[str, list[Row]] = {}
        if path.exists():
            with path.open(newline="", encoding="utf-8") as file:
                for row in csv.DictReader(file):
                    self._rows.setdefault(row["case"], []).append(row)

    def __contains__(self, case: Case) -> bool:
        return case_id(case) in self._rows

    def put(self, case: Case, rows: list[Row]) -> None:
        """Record a case, in place of any earlier run of it."""
        self._rows[case_id(case)] = [{"case": case_id(case), **case, **row} for row in rows]
        everything = [row for rows in self._rows.values() for row in rows]
        # Cases differ in their columns, so the file is written anew, and swapped in once it is whole.
        draft = self.path.with_suffix(".tmp")
        draft.parent.mkdir(parents=True, exist_ok=True)
        with draft.open("w", newline="", encoding="utf-8") as file:
            writer = csv.DictWriter(file, list(dict.fromkeys(name for row in everything for name in row)))
            writer.writeheader()
            writer.writerows(everything)
        draft.replace(self.path)

    def frame(self, cases: list[Case]) -> pd.DataFrame:
        """The recorded rows of these cases, in the cases' order."""
        position = {case_id(case): k for k, case in enumerate(cases)}
        frame = pd.read_csv(self.path, dtype={"commit": str, "support": str})
        frame = frame[frame["case"].isin(position)]
        return frame.sort_values("case", key=lambda ids: ids.map(position), kind="stable", ignore_index=True)
