"""Imports go down only."""

import ast
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
ORDER = ["runtime", "layout", "convergence solver", "stencil tridiagonal sparse", "fft krylov", "flows", "__init__"]
LEVELS = {part: level for level, parts in enumerate(ORDER) for part in parts.split()}


def modules(package):
    return sorted(path.relative_to(ROOT) for path in (ROOT / package).rglob("*.py"))


def imports(path):
    for node in ast.walk(ast.parse((ROOT / path).read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = [*(path.parts[: -node.level] if node.level else ()), *(node.module or "").split(".")]
            yield from ([*filter(None, base), alias.name] for alias in node.names)


@pytest.mark.parametrize("path", modules("overlapsolvers"), ids=str)
def test_the_library(path):
    part = Path(path.parts[1]).stem
    for name in imports(path):
        assert name[0] != "drivers"
        assert name[0] != "overlapsolvers" or LEVELS[name[1]] <= LEVELS[part]
        assert name[0] != "mpi4py" or part == "runtime"
        assert name[0] != "threading" or part == "runtime" or path.name == "plans.py"  # which locks FFTW's planner
        assert name[0] != "pyfftw" or part == "fft"
        if path.stem.endswith("kernels") and name[0] == "overlapsolvers":
            assert name[-2] in ("jit", "intrinsics", "simd", "kernels")


@pytest.mark.parametrize("path", modules("drivers"), ids=str)
def test_drivers_use_the_public_api(path):
    assert all(name == ["overlapsolvers"] for name in imports(path) if name[0] == "overlapsolvers")
    attributes = (node for node in ast.walk(ast.parse((ROOT / path).read_text())) if isinstance(node, ast.Attribute))
    private = [a for a in attributes if a.attr.startswith("_") and not a.attr.startswith("__")]
    assert all(ast.unparse(a.value) == "self" for a in private)
