"""Distributed solvers that hide or avoid their communication. Only what ``__all__`` lists is public."""

from .convergence import ConvergenceWarning, Result
from .layout.halo import Halo
from .layout.layout import Layout
from .runtime.link import Link
from .runtime.runtime import Runtime
from .runtime.timeline import Timeline
from .stencil.diffusion import Diffusion
from .stencil.sor import SOR
from .stencil.stencil import Stencil
from .stencil.walls import Dirichlet, Neumann, Robin

__all__ = [
    "SOR",
    "ConvergenceWarning",
    "Diffusion",
    "Dirichlet",
    "Halo",
    "Layout",
    "Link",
    "Neumann",
    "Result",
    "Robin",
    "Runtime",
    "Stencil",
    "Timeline",
]
