"""Every program that reads an exported master solves it to the enumerated optimum."""

import re
import subprocess

import pyomo.environ as pyo
import pytest
from master.solvers.masters import Master
from reference import plain_case

import sparclur_pyomo as sp
from sparclur_pyomo.master.recorder import write_model


def by_glpk(path):
    subprocess.run(["glpsol", "--freemps" if path.endswith("mps") else "--lp", path, "-w", path + ".out"])
    with open(path + ".out") as solution:
        return float(re.search(r"(?m)^s mip \d+ \d+ o (\S+)", solution.read())[1])


def by_cbc(path):
    log = subprocess.run(["cbc", path, "solve"], capture_output=True, text=True).stdout
    return float(re.search(r"Objective value: +(\S+)", log)[1])


def by_highs(path):
    highs = pytest.importorskip("highspy").Highs()
    highs.readModel(path)
    highs.run()
    return highs.getObjectiveValue()


def by_scip(path):
    scip = pytest.importorskip("pyscipopt").Model()
    scip.readProblem(path)
    scip.optimize()
    return scip.getObjVal()


def by_gurobi(path):
    gurobi = pytest.importorskip("gurobipy").read(path)
    gurobi.optimize()
    return gurobi.ObjVal


def by_cplex(path):
    cplex = pytest.importorskip("cplex").Cplex(path)
    cplex.solve()
    return cplex.solution.get_objective_value()


READERS = {
    "glpk": by_glpk,
    "cbc": by_cbc,
    "highs": by_highs,
    "scip": by_scip,
    "gurobi": by_gurobi,
    "cplex": by_cplex,
}


@pytest.mark.parametrize(
    ("name", "suffix"), [*((name, suffix) for name in READERS for suffix in ("lp", "mps")), ("scip", "nl")]
)
def test_each_program_solves_each_format_to_the_optimum(name, suffix, need, tmp_path):
    master = Master(mu=5)
    m, best = master.model, min(master.supports(), key=master.value)
    barred, forced = int(best.argmax()), int(best.argmin())
    for feature, value in ((barred, 0), (forced, 1)):
        m.s[feature].domain, m.s[feature].bounds = pyo.Integers, (value, value)
    m.objective.expr += 7
    m.count, m.negated = pyo.Var(domain=pyo.NonNegativeIntegers), pyo.Var(domain=pyo.Integers)
    m.small, m.free = pyo.Var(domain=pyo.Integers, bounds=(-2, 7)), pyo.Var()
    m.side = pyo.ConstraintList()
    m.side.add(m.count == sum(m.s.values()) + 2)
    m.side.add(m.negated == -m.count)
    m.side.add(m.small == m.negated + 2)
    m.side.add(pyo.inequality(-9, m.free + m.count, -8))

    write_model(m, path := str(tmp_path / f"master.{suffix}"))
    optimum = master.optimum(lambda s: s[forced] and not s[barred] and s.sum() <= 2) + 7
    assert READERS[need(name)](path) == pytest.approx(optimum)


@pytest.mark.parametrize("suffix", ["lp", "mps"])
def test_glpk_keeps_an_exported_masters_fixings_and_fractional_bounds(suffix, need, tmp_path, unaided):
    problem = plain_case(p=6, q=3, force_in=[0], force_out=[1]).problem()
    m = sp.build_master(problem)
    m.on, m.count = (
        pyo.Var(domain=pyo.Binary, bounds=(1, 1)),
        pyo.Var(domain=pyo.Integers, bounds=(-2.5, 1.5)),
    )
    m.few = pyo.Constraint(expr=sum(m.s.values()) <= m.count + m.on)
    manifest = sp.export_masters(problem, tmp_path, suffix, master=m, cuts="tangent", screening=False)
    solved = manifest[manifest["status"] == "optimal"]
    assert len(solved)
    for file, objective in zip(solved["file"], solved["objective"], strict=True):
        assert READERS[need("glpk")](str(tmp_path / file)) == pytest.approx(objective)
