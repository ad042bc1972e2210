"""Every program that reads an exported master solves it to the enumerated optimum."""

import re
import subprocess

import pyomo.environ as pyo
import pytest
from master.solvers.masters import Master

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
    m.s[barred].setub(0)
    m.s[forced].setlb(1)
    m.objective.expr += 7
    m.count, m.negated = pyo.Var(domain=pyo.NonNegativeIntegers), pyo.Var(domain=pyo.Integers)
    m.small, m.free = pyo.Var(domain=pyo.Integers, bounds=(-2.5, 7.5)), pyo.Var()
    m.side = pyo.ConstraintList()
    m.side.add(m.count == sum(m.s.values()) + 2)
    m.side.add(m.negated == -m.count)
    m.side.add(m.small == m.negated + 2)
    m.side.add(pyo.inequality(-9, m.free + m.count, -8))
    before = [(v.domain, v.bounds) for v in m.component_data_objects(pyo.Var)]

    write_model(m, path := str(tmp_path / f"master.{suffix}"))
    optimum = master.optimum(lambda s: s[forced] and not s[barred] and s.sum() <= 2) + 7
    assert READERS[need(name)](path) == pytest.approx(optimum)
    assert [(v.domain, v.bounds) for v in m.component_data_objects(pyo.Var)] == before
