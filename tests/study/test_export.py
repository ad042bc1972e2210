"""The exported masters, as HiGHS reads and solves them on its own."""

import highspy
import pandas as pd
import pyomo.environ as pyo
import pytest
from reference import plain_case

import sparclur_pyomo as sp
from sparclur_pyomo.runtime.threads import in_new_thread

CASE = plain_case(p=6, q=2, mu=0.1)


def solve_file(path):
    highs = highspy.Highs()
    highs.silent()
    highs.setOptionValue("mip_rel_gap", 0.0)
    highs.readModel(str(path))
    size = highs.getNumRow(), highs.getNumCol(), highs.getNumNz()
    highs.run()
    return size, highs.modelStatusToString(highs.getModelStatus()).lower(), highs.getObjectiveValue()


@pytest.mark.parametrize(("format", "cuts"), [("mps", "tangent"), ("lp", "strong")])
def test_the_manifest_describes_each_file(format, cuts, tmp_path, unaided):
    problem, folder = CASE.problem(), tmp_path / "new" / "{folder}"
    master = sp.build_master(problem)
    master.spare = pyo.Var(bounds=(0, 1))
    master.mine = pyo.Constraint(expr=(0.5, master.s[0] + master.s[1] + master.spare, 1))
    returned = sp.export_masters(problem, folder, format=format, cuts=cuts, master=master, rel_gap=0.01)
    manifest = pd.read_csv(folder / "manifest.csv")
    pd.testing.assert_frame_equal(returned, manifest)
    assert list(manifest) == ["file", "iteration", "rows", "columns", "nonzeros", "status", "objective"]
    assert sorted(path.name for path in folder.iterdir()) == ["manifest.csv", *manifest["file"]]
    assert manifest["iteration"].tolist() == list(range(1, len(manifest) + 1)) and len(manifest) > 1
    for row in manifest.itertuples():
        size, status, objective = in_new_thread(solve_file, folder / row.file)
        assert ((row.rows, row.columns, row.nonzeros), row.status) == (size, status)
        assert pd.isna(row.objective) if status == "infeasible" else row.objective == pytest.approx(objective)


def test_a_model_gives_masters_that_reach_its_optimum_without_subtree_cuts(tmp_path, tune, unaided):
    tune(few_supports=0)
    m = pyo.ConcreteModel()
    m.fit = sp.loss_block(CASE.but(mu=0.0).problem())
    m.objective = pyo.Objective(expr=m.fit.loss + 0.1 * sum(m.fit.s.values()))
    steps = []
    manifest = sp.export_masters(m, tmp_path, "lp", callback=steps.append)
    assert len(manifest) == len(steps) and steps[-1].bound == pytest.approx(CASE.optimum, rel=1e-4)
    assert steps[-1].result.oracle_nodes == len(m.fit.cuts) == 0 and m.fit.s[0].value is None


def test_an_export_replaces_an_earlier_one_and_nothing_else(tmp_path, unaided):
    (tmp_path / "notes.txt").write_text("mine")
    sp.export_masters(CASE.problem(), tmp_path, cuts="tangent")
    files = sp.export_masters(CASE.problem(), tmp_path, "nl")["file"]
    assert {path.name for path in tmp_path.iterdir()} == {"notes.txt", "manifest.csv", *files}
    for name in ("master900.lp", "manifest.csv"):
        (tmp_path / name).write_text("mine")
        with pytest.raises(ValueError, match=f"{name} is not from an earlier export"):
            sp.export_masters(CASE.problem(), tmp_path)
        assert (tmp_path / name).read_text() == "mine"


@pytest.mark.parametrize(("options", "message"), [({"format": "gms"}, "format"), ({"method": "bnb"}, "'oa'")])
def test_a_mistake_writes_nothing(options, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        sp.export_masters(CASE.problem(), tmp_path / "folder", **options)
    assert not list(tmp_path.iterdir())
