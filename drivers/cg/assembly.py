"""The course's problem as an operator of the package. Importing this starts no MPI."""

from __future__ import annotations

from typing import Any

import overlapsolvers as ovs

from .problem import Problem


def operator(problem: Problem, layout: ovs.Layout, variant: str, ordering: str = "natural") -> Any:
    if variant == "stencil":
        couplings = tuple(-c for c in problem.couplings())
        return ovs.Stencil(layout, problem.center(layout.indices()), couplings, couplings)
    return ovs.SparseMatrix(layout, problem.rows(layout.indices()), variant=variant, ordering=ordering)
