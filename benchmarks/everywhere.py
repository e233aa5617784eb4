"""Every solver on all ranks, against the same on one: ``mpiexec -n 7 python -m mpi4py -m benchmarks.everywhere``."""

from __future__ import annotations

import sys
import tempfile
from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.sparse
import xarray
from mpi4py import MPI

import overlapsolvers as ovs
from drivers.cg.problem import Problem
from drivers.thermal import nozzle

from .contenders import meshes

Answer = tuple[str, Any, float]
"""A name, a whole array (on rank 0), and the relative difference that is allowed."""

SHAPE = (37, 30, 33)


def box(runtime: ovs.Runtime, periodic: bool = False) -> tuple[ovs.Layout, np.ndarray]:
    """A layout that is split along as many axes as can be, and a rough right-hand side."""
    layout = ovs.Layout(SHAPE, procs=MPI.Compute_dims(runtime.size, 3), periodic=periodic, runtime=runtime)
    k, j, i = layout.indices()
    return layout, np.sin(k + 2.0 * j * i)


def on_grids(runtime: ovs.Runtime) -> Iterator[Answer]:
    """The iterative solvers, on stencils."""
    layout, b = box(runtime)
    k, j, i = layout.indices()
    conductivity = 2 + np.cos(0.3 * k + 0.2 * j * i)
    A = ovs.Diffusion(layout, k=conductivity).operator
    yield "SOR", layout.gather(ovs.SOR(A, 1.7).solve(b, rtol=0, maxiter=10).x), 0.0
    wind = ovs.Stencil(layout, 9.5 + b, (-1.0, -2.5, -1.0), (-1.0, -1.0, -2.0))
    ring = ovs.Diffusion(box(runtime, periodic=True)[0], k=conductivity, s=1.0).operator
    solvers = {
        "Multigrid": ovs.Multigrid(A),
        "CG with multigrid": ovs.CG(A, "multigrid"),
        "the same, periodic": ovs.CG(ring, "multigrid"),
        "the same, pipelined": ovs.CG(A, "multigrid", pipelined=True),
        "CG with AMG, on a stencil": ovs.CG(A, "amg"),
        "MINRES": ovs.MINRES(A),
        "GMRES with convection": ovs.GMRES(wind),
        "BiCGStab with convection": ovs.BiCGStab(wind),
        "Multigrid with convection": ovs.Multigrid(wind),
        "GMRES with ILU": ovs.GMRES(wind, "ilu"),
    }
    for name, solver in solvers.items():
        yield name, layout.gather(solver.solve(b, rtol=1e-11).x), 1e-8
    pockets = ovs.Diffusion(layout, solid=(i == 11) | (np.hypot(k - 18, j - 15) < 6), bc=ovs.Neumann())
    source = pockets.rhs(b, balance=True)
    yield "sealed regions", layout.gather(ovs.CG(pockets.operator, "multigrid").solve(source, rtol=1e-11).x), 1e-8
    for variant in ("auto", "original", "contiguous", "branch", "reordered"):
        matrix = ovs.SparseMatrix(layout, Problem(SHAPE).rows(layout.indices()), variant=variant)
        yield f"CG, {variant}", layout.gather(ovs.CG(matrix).solve(b, rtol=0, maxiter=10).x), 1e-12


def on_meshes(runtime: ovs.Runtime) -> Iterator[Answer]:
    """Matrices from one rank or from any, with algebraic multigrid at its default accuracy."""
    beam = meshes.beam(7)
    A = ovs.SparseMatrix.from_whole(beam.A, runtime=runtime)
    amg = ovs.AMG(A, block_size=3, near_null=A.scatter(beam.near_null))
    yield "a beam, from_whole", A.gather(ovs.CG(A, amg).solve(A.scatter(beam.b)).x), 1e-6
    for name, system in (("jumps", meshes.inclusions(20)), ("a wind", meshes.wind(80))):
        entries, unknowns = scipy.sparse.coo_array(system.A), np.arange(len(system.b))
        own = slice(runtime.rank, None, runtime.size)  # dealt like cards, so most belong to other ranks
        layout = ovs.Layout(len(unknowns), runtime=runtime)
        A = ovs.SparseMatrix.from_entries(layout, entries.row[own], entries.col[own], entries.data[own])
        x = ovs.AMG(A).solve(layout.assemble(unknowns[own], system.b[own])).x
        yield f"{name}, from_entries", layout.take(x, unknowns), 1e-6


def direct(runtime: ovs.Runtime) -> Iterator[Answer]:
    """Tridiagonal systems, transforms, and the Poisson solvers that are made of them."""
    (layout, b), (ring, _) = box(runtime), box(runtime, periodic=True)
    for method in ("a2a", "shift", "reduced"):
        systems = ovs.Tridiagonal(layout, -1, 3 + b, -0.5, method=method)
        yield f"Tridiagonal, {method}", layout.gather(systems.solve(b)), 1e-12
    cyclic = ovs.Tridiagonal(ring, -1, 3 + b, -0.5, method="shift", tuning={"batch": 20})
    yield "Tridiagonal, cyclic", ring.gather(cyclic.solve(b)), 1e-12
    yield "FourierPoisson", ring.gather(ovs.FourierPoisson(ring, s=1.0, effort="estimate").solve(b)), 1e-11
    walls = {"x-": ovs.Robin(1.0, 0.5, 1.0), "y": ovs.Neumann()}
    yield "DirectPoisson", layout.gather(ovs.DirectPoisson(layout, bc=walls, effort="estimate").solve(b)), 1e-11
    fft = ovs.FFT(layout, dtype=float, kinds=("fft", "dct2", "fft"), order="transposed", effort="estimate")
    yield "FFT of three axes", fft.target.gather(fft.forward(b)), 1e-12
    slabs = ovs.Layout((64, 64, 64), runtime=runtime)
    k, j, i = slabs.indices()
    fft = ovs.FFT(slabs, dtype=float)
    yield "real FFT of 64^3", fft.target.gather(fft.forward(np.sin(k + 2.0 * j * i))), 1e-12
    transpose = ovs.Transpose(layout)
    yield "Transpose", transpose.target.gather(transpose(b)), 0.0
    for n in (36_000, 10_007, 250 * 270):
        line = ovs.Layout(n, runtime=runtime)
        yield (
            f"FFT of {n}",
            line.gather(ovs.FFT(line, effort="estimate").forward(np.cos(line.indices()[0] ** 2))),
            1e-12,
        )


def flows(runtime: ovs.Runtime) -> Iterator[Answer]:
    """A few steps of each flow."""

    def wave(flow: ovs.ChannelFlow) -> tuple[Any, Any, Any]:
        return 0, 0, 0.5 * np.sin(flow.centers()[2] - 10 * flow.time)

    heat = ovs.Scalar("heat", prandtl=0.7, lower=ovs.Dirichlet(1.0), upper=ovs.Dirichlet(0.0), buoyancy=2.0)
    cases: dict[str, tuple[dict[str, Any], float]] = {
        "Adams-Bashforth": ({"integrator": "adams-bashforth"}, 1e-11),
        "implicit, with heat": ({"viscous": "implicit", "scalars": [heat]}, 1e-11),
        "a blowing wall": ({"walls": (wave, "free-slip")}, 1e-11),
        "single precision": ({"dtype": np.float32}, 1e-4),
    }
    for name, (options, allowed) in cases.items():
        channel = ovs.ChannelFlow(nx=12, ny=10, nz=14, re_tau=180, effort="estimate", runtime=runtime, **options)
        channel.perturb()
        channel.run(steps=5)
        yield f"ChannelFlow, {name}", channel.layout.gather(channel.velocity()[2]), allowed
    with tempfile.TemporaryDirectory() as own_folder:
        folder = runtime.comm.bcast(own_folder)
        channel.run(steps=3, output=folder, probes=[(1.0, 0.5, -0.9), (0.0, 0.0, 0.0), (3.0, 2.0, 0.7)])
        yield "its probes", xarray.load_dataset(f"{folder}/probes.nc").u.values if runtime.rank == 0 else None, 1e-4
    thermal = nozzle.started((9, 10, 16), runtime, tolerance=1e-11)
    thermal.run(steps=2)
    yield "ThermalFlow", thermal.layout.gather(thermal.temperature()), 1e-9


def answers(runtime: ovs.Runtime) -> Iterator[Answer]:
    for group in (on_grids, on_meshes, direct, flows):
        yield from group(runtime)


def main() -> None:
    world = MPI.COMM_WORLD
    with ovs.Runtime(threads=1, overlap="manual") as runtime:
        found = list(answers(runtime))
    hosts = len(set(world.allgather(MPI.Get_processor_name())))
    if world.rank:
        return
    print(f"{world.size} ranks on {hosts} host(s), against one rank")
    with ovs.Runtime(MPI.COMM_SELF, threads=1) as alone:
        for (name, whole, allowed), (_, expected, _) in zip(found, answers(alone), strict=True):
            print(f"  {name:36}{(error := np.abs(whole - expected).max() / np.abs(expected).max()):.0e}", flush=True)
            if not error <= allowed:
                sys.exit(f"wrong answer: at most {allowed:.0e} is allowed")


if __name__ == "__main__":
    main()
