"""A depth-first tree in Python, for any oracle."""

import math

from sparclur_pyomo.core.clock import checkpoint
from sparclur_pyomo.methods.run import Run
from sparclur_pyomo.presolve.node_bounds import NodeBounder
from sparclur_pyomo.presolve.reduction import Reduction


def generic_tree(run: Run, reduction: Reduction) -> None:
    """Search what the reduction has left: include before exclude."""
    search, sub = reduction.search, reduction.sub
    bounder = NodeBounder(search, sub, screening=run.options.screening)
    # Each entry carries the least bound of itself and all entries below it.
    stack = [(sub.node, reduction.s, search.proven, search.proven)]
    while stack and not run.over:
        checkpoint()
        node, start, inherited, _ = stack.pop()
        if inherited < search.cutoff:
            verdict = bounder.examine(node, start)
            run.statistics.nodes += 1
            if verdict.branch is not None:
                bound = max(inherited, verdict.bound)
                least = min(bound, stack[-1][3]) if stack else bound
                start = start if verdict.s is None else verdict.s
                stack.append((verdict.node.fix([], [verdict.branch]), start, bound, least))
                stack.append((verdict.node.fix([verdict.branch], []), start, bound, least))
        search.prove(stack[-1][3] if stack else math.inf)
        run.reporter.report()
