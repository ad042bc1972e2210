import json
from io import StringIO
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest

import sparclur_pyomo as sp
from sparclur_pyomo.cli import main


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


class Command:
    """Runs the command line in this process, in an empty folder."""

    def __init__(self, capture):
        self.capture = capture

    def __call__(self, line, *more):
        status = main([*line.split(), *map(str, more)])
        return Outcome(status, *self.capture.readouterr())

    def ok(self, line, *more):
        outcome = self(line, *more)
        assert outcome.status == 0, outcome.err
        return outcome.out

    def json(self, line, *more):
        return json.loads(self.ok(line, *more, "--json"), parse_constant=pytest.fail)

    def predicted(self, line):
        return pd.read_csv(StringIO(self.ok(f"predict model.json {line}")), skip_blank_lines=False)

    def error(self, line, *more):
        outcome = self(line, *more)
        assert outcome.status in (1, 2) and outcome.out == ""
        [message] = [line for line in outcome.err.splitlines() if not line.startswith("note: ")]
        assert message.startswith("error: ")
        return message


@pytest.fixture
def cli(capfd, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Command(capfd)


@pytest.fixture
def table(cli):
    """A table on which score depends on all but noise, also saved as clean.csv."""
    rng, n = np.random.default_rng(0), 90
    frame = pd.DataFrame(
        {
            "site": rng.choice(["007", "Nara", "Zürich"], n),
            "age": rng.integers(20, 80, n),
            "income": rng.normal(50_000, 20_000, n).round(2),
            "dose": rng.normal(0, 2, n).round(3),
            "sex": rng.choice(["female", "male"], n),
            "noise": rng.normal(size=n).round(2),
        }
    )
    signal = 0.3 * frame.age + frame.income / 5000 - 2 * frame.dose + 8 * (frame.sex == "male")
    frame["score"] = (signal + 10 * (frame.site == "Nara") + rng.normal(size=n)).round(2)
    frame.to_csv("clean.csv", index=False)
    return frame


@pytest.fixture
def model(cli, table):
    """The estimator, fitted in Python; model.json holds the command line's."""
    cli.ok("fit clean.csv --target score --output model.json --cluster site -q 4")
    return sp.SparClurRegressor(4, cluster_column="site").fit(table.drop(columns="score"), table.score)
