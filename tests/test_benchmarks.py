"""The benchmark runner, its instances, and every suite that needs no peer at the tiny size."""

import itertools
import sys
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from reference import plain_case

import sparclur_pyomo as sp
from benchmarks import instances, suites
from benchmarks.__main__ import main
from benchmarks.peers.worker import PeerError, Worker
from benchmarks.store import case_id
from benchmarks.suite import Skip, Target, grid
from benchmarks.suites.papers._conflicts import covering_cliques, probed_conflicts


@pytest.mark.parametrize("name", [name for name in suites.names() if not suites.needs_peers(name)])
def test_a_suite_runs_at_the_tiny_size(name, tmp_path, capsys):
    assert main([name, "--size", "tiny", "--output", str(tmp_path)]) == 0, capsys.readouterr().err
    if not (tmp_path / "tiny").exists():
        pytest.skip(capsys.readouterr().out)
    rows = pd.read_csv(tmp_path / "tiny" / f"{name}.csv")
    assert rows[["case", "commit", "versions", "hardware"]].notna().all(axis=None)
    assert "| --- |" in (tmp_path / "tiny" / f"{name}.md").read_text(encoding="utf-8")
    assert (tmp_path / "tiny" / f"{name}.png").exists() == hasattr(suites.load(name), "plot")


def test_every_suite_plans_distinct_cases_at_every_size():
    for name, size in itertools.product(suites.names(), ["tiny", "quick", "full"]):
        ids = [case_id(case) for case in suites.load(name).cases(size, [0, 1])]
        assert len(set(ids)) == len(ids) > 0, (name, size)


@pytest.fixture
def toy(monkeypatch, tmp_path):
    """A suite that squares 1, 2 and 3, and raises ``toy.trouble[x]`` where there is one."""

    def run(x):
        suite.calls.append(x)
        if x in suite.trouble:
            raise suite.trouble[x]
        return {"square": x * x} | ({"odd": True} if x == 3 else {})

    suite = SimpleNamespace(
        __doc__="Squares.",
        cases=lambda size, seeds: grid(x=[1, 2, 3]),
        run=run,
        table=lambda frame: frame[["x", "square"]],
        targets=lambda frame: [Target("small", "", frame["square"].max() < 5)],
        calls=[],
        trouble={},
        main=lambda *options: main(["toy", "--size", "full", "--output", str(tmp_path), *options]),
        rows=lambda: pd.read_csv(tmp_path / "full" / "toy.csv"),
        summary=lambda: (tmp_path / "full" / "toy.md").read_text(encoding="utf-8"),
    )
    monkeypatch.setattr(suites, "names", lambda: ["toy"])
    monkeypatch.setattr(suites, "load", lambda name: suite)
    return suite


def test_an_interrupted_run_resumes(toy):
    toy.trouble[2] = KeyboardInterrupt()
    assert toy.main() == 130
    assert toy.rows()["square"].tolist() == [1]
    toy.trouble.clear()
    assert toy.main() == 0
    assert toy.calls == [1, 2, 2, 3]
    assert toy.rows()["square"].tolist() == [1, 4, 9]
    assert toy.rows()["odd"].notna().tolist() == [False, False, True]


def test_a_solve_that_returns_after_ctrl_c_is_not_recorded(toy):
    toy.run = lambda x: {"square": x * x, "status": "interrupted" if x == 2 else "optimal"}
    assert toy.main() == 130
    assert toy.rows()["x"].tolist() == [1]


def test_redo_replaces_only_the_matching_rows(toy):
    toy.main()
    toy.run = lambda x: {"square": 0}
    toy.main("--redo", "--match", "x=2")
    assert toy.rows()["square"].tolist() == [1, 0, 9]


def test_part_of_a_suite_cannot_meet_a_target(toy):
    toy.main("--match", "x=[12]")
    assert "2 of 3 cases" in toy.summary()
    assert "| met so far |" in toy.summary()
    toy.main()
    assert "Incomplete" not in toy.summary()
    assert "| **missed** |" in toy.summary()


def test_failures_and_skips_are_reported_and_tried_again(toy):
    toy.trouble |= {1: ZeroDivisionError(), 2: Skip("no licence")}
    assert toy.main() == 1
    assert "1 of 3 cases failed" in toy.summary()
    assert "no licence" in toy.summary()
    toy.trouble.clear()
    assert toy.main() == 0
    assert toy.calls == [1, 2, 3, 1, 2]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--match", "("], "regular expression"),
        (["--match", "x=7"], "no case"),
        (["--jobs", "0"], "at least 1"),
    ],
)
def test_bad_options_name_the_cause(toy, capsys, options, message):
    with pytest.raises(SystemExit):
        toy.main(*options)
    assert message in capsys.readouterr().err


def test_absent_data_skips_with_the_reason(monkeypatch, tmp_path):
    monkeypatch.setenv("SPARCLUR_DATA", str(tmp_path))
    with pytest.raises(Skip, match="SPARCLUR_DATA"):
        instances.named("diabetes64")


def test_the_housing_protocol_gives_the_reference_optimum(data_folder):
    instance = instances.housing(0, 1)
    X, y = instance.X, instance.y
    gram, moments = X.T @ X + np.eye(18), X.T @ y
    subsets = np.array(list(itertools.combinations(range(18), 10)))
    weights = np.linalg.solve(gram[subsets[:, :, None], subsets[:, None]], moments[subsets][..., None])[
        ..., 0
    ]
    best = (y @ y - (weights * moments[subsets]).sum(axis=1).max()) / 2
    assert best == pytest.approx(instance.optimum, rel=1e-7)


def test_the_wide_family_has_the_stated_distribution():
    instance = instances.named("wide-r2-snr0.5-n20000-p12-q3")
    distance = np.abs(np.subtract.outer(range(12), range(12)))
    np.testing.assert_allclose(np.cov(instance.X.T), 0.5**distance, atol=0.04)
    assert np.var(instance.y - instance.X[:, [0, 4, 8]].sum(axis=1)) == pytest.approx(3 / 0.5, rel=0.04)
    assert instance.gamma == 1 / 40_000


@pytest.mark.parametrize(
    ("script", "error", "message"),
    [
        ("import time; time.sleep(600)", TimeoutError, "no answer"),
        ("input(); exit('broken')", PeerError, "broken"),
    ],
)
def test_a_peer_that_hangs_or_crashes_is_ended(script, error, message):
    worker = Worker([sys.executable, "-c", script])
    with pytest.raises(error, match=message):
        worker.ask({"q": 1}, patience=0.2 if error is TimeoutError else 60)
    assert not worker.alive
    worker.close()  # As the harness does before it starts another.


def test_the_ratio_is_against_one_peer_and_leaves_out_what_it_does_not_finish():
    runs = [
        ("a", "bnb", "optimal", 1),
        ("a", "l0bnb", "optimal", 2),
        ("a", "el0ps", "optimal", 4),
        ("b", "bnb", "optimal", 2.4),
        ("b", "l0bnb", "time_limit", 64),
        ("b", "el0ps", "feasible", 1),
        ("c", "bnb", "optimal", 2),
        ("c", "el0ps", "optimal", 50),
        ("d", "bnb", "optimal", 1),
        ("d", "el0ps", "time_limit", 61),
        ("e", "bnb", "optimal", 1),
    ]
    frame = pd.DataFrame(runs, columns=["instance", "solver", "status", "time"])
    frame = frame.assign(side=np.where(frame["solver"] == "bnb", "ours", "peer"), form="mu", limit=60)
    mean, slowest, unfinished, *_ = suites.load("peers").targets(frame.assign(mu=1, objective=1, bound=1))
    assert mean.measured == "10.0 times, on the 2 that it finishes"  # √(4 · 25)
    assert unfinished.measured == "2 of 4; 1 not run"
    assert (mean.met, slowest.met) == (False, True)


def test_rules_from_several_cuts_keep_every_support_within_the_upper_bound():
    found = 0
    for seed in range(6):
        case = plain_case(seed, n=8, p=10, q=3, gamma=0.5, n_clusters=1)
        upper = sorted(case.objectives.values())[seed]
        conflicts = probed_conflicts(sp.logic_rules(case.problem(), upper, screening=False))
        cliques = list(covering_cliques(conflicts))
        pairs = {pair for clique in cliques for pair in itertools.permutations(clique, 2)}
        assert pairs == set(zip(*conflicts.nonzero(), strict=True))
        for support in (s for s, value in case.objectives.items() if value <= upper):
            assert pairs.isdisjoint(itertools.permutations(support, 2))
        found += len(pairs)
    assert found > 50
