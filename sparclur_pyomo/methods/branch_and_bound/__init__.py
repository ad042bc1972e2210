"""The built-in branch and bound."""

from sparclur_pyomo.methods.branch_and_bound.generic import generic_tree
from sparclur_pyomo.methods.run import Run


def branch_and_bound(run: Run) -> None:
    with run.guarded():
        run.start()
        with run.presolving() as reduction:
            reduction.run(run.warm_start)
        run.report(force=True)
        generic_tree(run, reduction)
    run.finish()
