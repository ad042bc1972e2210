"""A search goes on from its checkpoint, however it was stopped, and from no other file."""

import hashlib
import inspect
import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pyomo.environ as pyo
import pytest
from reference import FLAWS, Case, plain_case, random_case
from tree.searches import KINDS, search

import sparclur_pyomo as sp
from sparclur_pyomo import tree as branch_and_bound
from sparclur_pyomo.cli import main
from sparclur_pyomo.tree.checkpoint import file as checkpoint_file

SAVED = Path(__file__).parent / "saved"
CASE = plain_case(1, n=48, p=16, q=6, gamma=5.0)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.ckpt"


@pytest.fixture
def every_round(short_tasks, tune):
    tune(report_seconds=0.0)


def after(nodes):
    return lambda step: step.result.nodes >= nodes


def in_pieces(solve, path, nodes):
    """The results of calls that each stop after so many nodes, on one thread and on three in turn."""
    results = []
    while not results or results[-1].status == "interrupted":
        results.append(solve(checkpoint=path, callback=after(nodes), threads=1 + len(results) % 2 * 2))
        assert len(results) < 200
    return results


@pytest.mark.parametrize("kind", KINDS)
def test_a_search_in_pieces_ends_at_the_optimum(kind, path, every_round, unaided):
    whole = search(kind).solve(threads=1)
    results = in_pieces(search(kind).solve, path, max(whole.nodes // 6, 1))
    search(kind).check(results[-1])
    bounds = [result.bound for result in results]
    assert len(results) > 1 and bounds == sorted(bounds)
    again = search(kind).solve(checkpoint=path)
    assert (again.status, again.nodes, again.objective) == ("optimal", 0, results[-1].objective)


@pytest.mark.parametrize("flaw", FLAWS)
def test_nodes_keep_their_meaning_when_presolve_narrows_differently(flaw, path, every_round, use_heuristics):
    """One call has a good incumbent and screens hard, and the other does neither."""
    for seed in range(4):
        case = random_case(seed, p=12, q=4, flaw=flaw)
        path.unlink(missing_ok=True)
        for strong, callback in ((seed % 2 == 0, after(3)), (seed % 2 == 1, None)):
            use_heuristics(strong)
            result = sp.solve(
                case.problem(), method="bnb", checkpoint=path, screening=strong, callback=callback
            )
            case.check_valid(result)
        case.check_optimal(result)


def test_the_best_supports_survive_a_stop(path, every_round, unaided):
    sp.best_supports(CASE.problem(), 3, method="bnb", checkpoint=path, callback=after(40))
    assert checkpoint_file.read(path).nodes
    CASE.check_ranking(sp.best_supports(CASE.problem(), 3, method="bnb", checkpoint=path), 3)


def test_a_stop_before_the_tree_keeps_the_saved_search(path, every_round, unaided):
    first = sp.solve(CASE.problem(), method="bnb", checkpoint=path, callback=after(40))
    nodes = checkpoint_file.read(path).nodes
    second = sp.solve(CASE.problem(), method="bnb", checkpoint=path, time_limit=0)
    assert (second.status, second.support, second.bound) == ("time_limit", first.support, first.bound)
    assert checkpoint_file.read(path).nodes == nodes


@pytest.mark.parametrize("kind", ["tall", "own loss"])
def test_ctrl_c_at_any_line_loses_no_node(kind, path, short_tasks, unaided):
    folder = str(Path(branch_and_bound.__file__).parent)
    watched = tuple(
        f"{folder}/{name}.py" for name in ("parallel/__init__", "tasks", "python_tree", "compiled")
    )
    assert all(Path(name).exists() for name in watched)
    search(kind).solve()
    left = 0

    def interrupt(frame, event, _):
        nonlocal left
        left -= event == "line"
        if not left:
            raise KeyboardInterrupt
        return interrupt if frame.f_code.co_filename in watched else None

    for left in range(40, 400, 19):  # noqa: B007 (`interrupt` counts it down.)
        sys.settrace(interrupt)
        try:
            result = search(kind).solve(checkpoint=path, threads=1)
        finally:
            sys.settrace(None)
        assert min(result.bound, result.objective) <= search(kind).optimum * (1 + 1e-9)
    search(kind).check(search(kind).solve(checkpoint=path))


KILLED = """
import os, signal, sys, pathlib
import sparclur_pyomo as sp
from reference import plain_case
from sparclur_pyomo.search import options
from sparclur_pyomo.tree import checkpoint
options.DEFAULTS = options.SearchSettings(trial_columns=0, long_work=1, shortest_task=30_000, loads_a_task=0)
checkpoint._SAVE_SECONDS = 0
write, writes = pathlib.Path.write_bytes, []
def write_half_and_die(path, data):
    writes.append(write(path, data[: len(data) // 2] if len(writes) == 6 else data))
    if len(writes) == 7:
        os.kill(os.getpid(), signal.SIGKILL)
pathlib.Path.write_bytes = write_half_and_die
sp.solve(plain_case(1, n=48, p=16, q=6, gamma=5.0).problem(), method="bnb", threads=2, checkpoint=sys.argv[1])
"""


def test_a_kill_in_the_middle_of_a_save_leaves_the_last_one(path):
    search("tall").solve()
    script = f"import sys; sys.path[:] = {sys.path}{KILLED}"
    assert subprocess.run([sys.executable, "-c", script, path], check=False).returncode == -9
    saved = checkpoint_file.read(path)
    assert saved.work > 0 and saved.nodes
    result = sp.solve(CASE.problem(), method="bnb", checkpoint=path)
    CASE.check_optimal(result)
    assert min(entry.bound for entry in result.history) >= saved.bound


def released_case():
    """Whole numbers from a formula, so that the data is the same with any release of NumPy."""
    i, k = np.arange(1, 31)[:, None], np.arange(1, 14)
    X = ((i * i * k + 7 * i * k * k + 3 * i) % 31 - 15).astype(float)
    return Case(X, X.sum(axis=1) + i[:, 0] % 7, i[:, 0] % 2, gamma=0.5, q=5)


def solve_released_case(constrained, **options):
    problem = released_case().problem()
    master = sp.build_master(problem) if constrained else None
    if constrained:
        master.apart = pyo.Constraint(expr=sum(master.s[k] for k in range(0, 13, 2)) <= 1)
    return sp.solve(problem, method="bnb", master=master, **options)


@pytest.mark.parametrize("name", ["plain-1", "constrained-1"])
def test_a_checkpoint_of_version_1_resumes(name, path):
    """The files in ``saved`` are never written again."""
    shutil.copy(SAVED / f"{name}.ckpt", path)
    saved, constrained = checkpoint_file.read(path), name != "plain-1"
    assert len(saved.nodes) > 1
    assert solve_released_case(constrained, checkpoint=path, time_limit=0).bound == saved.bound > 0
    allows = (lambda support: sum(k % 2 == 0 for k in support) <= 1) if constrained else None
    released_case().check_optimal(solve_released_case(constrained, checkpoint=path), where=allows)


def refused(path, message, solve):
    before = path.read_bytes()
    with pytest.raises(ValueError, match=message):
        solve(checkpoint=path)
    assert path.read_bytes() == before


def test_a_damaged_file_is_refused_and_left_alone(path):
    good = (SAVED / "plain-1.ckpt").read_bytes()
    damaged = [good[:length] for length in range(0, len(good), 97)] + [good + b"\n", b"a,b\n1,2\n"]
    damaged += [good[:k] + bytes([good[k] ^ 1]) + good[k + 1 :] for k in range(0, len(good), 13)]
    for change in ({"node_masks": "AAAA"}, {"features": [2, 1]}, {"cutoff": "nan"}, {"incumbents": [1]}):
        body = json.dumps(json.loads(good.split(b"\n")[2]) | change).encode()
        damaged.append(b"\n".join([good.split(b"\n")[0], hashlib.sha256(body).hexdigest().encode(), body]))
    for content in damaged:
        path.write_bytes(content)
        refused(path, "damaged", lambda **options: solve_released_case(False, **options))
    path.write_bytes(good.replace(b"checkpoint 1", b"checkpoint 2"))
    refused(path, "version 2, which is newer", lambda **options: solve_released_case(False, **options))


def test_another_problems_file_is_refused_and_left_alone(path):
    X, y, clusters = CASE.X, (CASE.y > 0) * 1.0, np.arange(48) % 2
    nudged = X.copy()
    nudged[7, 3] = np.nextafter(nudged[7, 3], 9)

    def solver(X=X, y=y, clusters=clusters, rel_gap=1e-4, most=2, **changes):
        problem = sp.Problem(X, y, clusters, **({"gamma": 1, "q": 3} | changes))
        master = sp.build_master(problem)
        master.few = pyo.Constraint(expr=sum(master.s[k] for k in range(5)) <= most)
        return lambda **options: sp.solve(problem, method="bnb", master=master, rel_gap=rel_gap, **options)

    solver()(checkpoint=path)
    data = [{"X": nudged}, {"y": y[::-1]}, {"clusters": None}, {"sample_weight": 1 + clusters}]
    others = [("data", change) for change in (*data, {"feature_groups": np.arange(16) // 2})]
    others += [("loss", {"loss": "logistic"}), ("loss", {"fit_intercept": True}), ("gamma", {"gamma": 2})]
    others += [("q", {"q": 4}), ("objective", {"mu": 0.1}), ("coef_bounds", {"coef_bounds": (0, None)})]
    others += [("loss", {"common": True}), ("loss", {"coupling": {(0, 1): 1.0}})]
    others += [("forced features", {name: [9]}) for name in ("force_in", "force_out")]
    for part, change in [*others, ("constraints", {"most": 1}), ("rel_gap", {"rel_gap": 1e-3})]:
        refused(path, f"another problem, which differs in its {part}", solver(**change))
    assert solver(X=pd.DataFrame(X))(checkpoint=path, time_limit=5, threads=3).nodes == 0
    path.unlink()
    solver(loss="poisson")(checkpoint=path, time_limit=0)
    refused(path, "differs in its offset", solver(loss="poisson", offset=0.1))
    # Whatever a problem comes to take must be in the fingerprint too.
    tried = {name for _, change in others for name in change} | {"offset", "feature_names"}
    assert tried == set(inspect.signature(sp.Problem).parameters)


def test_a_loss_with_other_parameters_is_another_problem(path):
    class Scaled(sp.Loss):
        def __init__(self, scale):
            self.value = lambda y, z: scale * (y - z) ** 2
            self.derivative = lambda y, z: 2 * scale * (z - y)
            self.curvature = lambda y, z: np.full_like(z, 2 * scale)

        value = derivative = curvature = None

    def solver(scale):
        problem = sp.Problem(CASE.X[:, :5], CASE.y, gamma=1, q=2, loss=Scaled(scale))
        return lambda **options: sp.solve(problem, method="bnb", **options)

    assert solver(1.0)(checkpoint=path).support == solver(1.0)(checkpoint=path).support
    refused(path, "differs in its loss", solver(1.001))


def test_a_proof_with_a_loose_gap_is_no_proof_with_a_tight_one(path):
    search("limited loss").solve(checkpoint=path, abs_gap=5.0)
    refused(path, "differs in its abs_gap", search("limited loss").solve)


def test_a_full_heap_is_saved_with_its_overflow(path, every_round, unaided, tune):
    tune(heap_bytes=500, smallest_window=1)
    search("tall").check(in_pieces(search("tall").solve, path, 30)[-1])


def test_a_save_that_fails_costs_no_answer(tmp_path):
    (tmp_path / "gone").mkdir()
    with pytest.warns(RuntimeWarning, match="could not be updated"):
        result = search("tall").solve(
            checkpoint=tmp_path / "gone" / "run.ckpt",
            callback=lambda _: shutil.rmtree(tmp_path / "gone", ignore_errors=True),
        )
    search("tall").check(result)


def test_the_command_line_resumes(path, tmp_path, capsys):
    pd.DataFrame(CASE.X).add_prefix("x").assign(y=CASE.y).to_csv(tmp_path / "table.csv", index=False)
    command = ["fit", str(tmp_path / "table.csv"), "--target", "y", "--json", "--checkpoint", str(path)]
    answers = []
    for flags in (["--threads", "2"], ["--time-limit", "1e-9"]):
        assert main([*command, "-q", "5", *flags]) == 0
        answers.append(json.loads(capsys.readouterr().out))
    assert answers[0]["features"] == answers[1]["features"] and answers[1]["status"] == "optimal"
    assert main([*command, "-q", "4"]) == 1
    assert "differs in its q" in capsys.readouterr().err
