"""What `solve_model` returns."""

from dataclasses import dataclass
from typing import Any

from sparclur_pyomo.search.result import Presolve, Progress, Result, Status


@dataclass(kw_only=True, eq=False, repr=False)
class Solution:
    """The best solution of a model, and the proof of how good it is: none is better than ``bound``.

    ``solution[block]`` is the fitted model of one loss block, as a `Result` whose objective is c(s).
    """

    status: Status
    objective: float
    bound: float
    gap: float
    method: str
    solver: str | None
    iterations: int
    nodes: int
    time: float
    history: list[Progress]
    presolve: Presolve
    _results: dict[Any, Result]

    def __getitem__(self, block: Any) -> Result:
        if block not in self._results:
            raise KeyError(f"{getattr(block, 'name', block)!r} is not one of the model's loss blocks")
        return self._results[block]

    def __str__(self) -> str:
        engine = self.method + (f" on {self.solver}" if self.solver else "")
        lines = [
            f"status     {self.status.value} (gap {self.gap:.4%})",
            f"objective  {self.objective:.10g}",
            f"bound      {self.bound:.10g}",
        ]
        for block, result in self._results.items():
            lines.append(
                f"{block.name:<10} loss {result.objective:.10g}: {', '.join(result.feature_names) or 'none'}"
            )
        lines.append(
            f"method     {engine}: {self.iterations} iterations, {self.nodes} nodes, {self.time:.3g} s"
        )
        return "\n".join(lines)

    def __repr__(self) -> str:
        return f"Solution(status={self.status.value!r}, objective={self.objective:.10g}, gap={self.gap:.3g})"
