"""Every solver on all ranks, against the same on one: ``mpiexec -n 7 python -m mpi4py -m benchmarks.everywhere``."""

from __future__ import annotations

import sys
from collections.abc import Iterator

import numpy as np
from mpi4py import MPI

import overlapsolvers as ovs
from drivers.cg.problem import Problem
from drivers.thermal import nozzle

Answer = tuple[str, ovs.Layout, np.ndarray, float]
"""A name, a block with its layout, and the relative difference that is allowed."""


def answers(runtime: ovs.Runtime) -> Iterator[Answer]:
    layout = ovs.Layout((37, 30, 33), procs=MPI.Compute_dims(runtime.size, 3), runtime=runtime)
    k, j, i = indexes = layout.indices()
    b = np.sin(k + 2.0 * j * i)
    A = ovs.Diffusion(layout, k=2 + np.cos(0.3 * k + 0.2 * j * i)).operator
    yield "SOR", layout, ovs.SOR(A, 1.7).solve(b, rtol=0, maxiter=10).x, 0.0
    yield "Multigrid", layout, ovs.Multigrid(A).solve(b, rtol=1e-11).x, 1e-8
    yield "pipelined CG with multigrid", layout, ovs.CG(A, "multigrid", pipelined=True).solve(b, rtol=1e-11).x, 1e-8
    pockets = ovs.Diffusion(layout, solid=(i == 11) | (np.hypot(k - 18, j - 15) < 6), bc=ovs.Neumann())
    source = pockets.rhs(b, balance=True)
    yield "sealed regions", layout, ovs.CG(pockets.operator, "multigrid").solve(source, rtol=1e-11).x, 1e-8
    wind = ovs.Stencil(layout, 9.5 + b, (-1.0, -2.5, -1.0), (-1.0, -1.0, -2.0))
    for kind in (ovs.GMRES, ovs.BiCGStab, ovs.Multigrid):
        yield f"{kind.__name__} with convection", layout, kind(wind).solve(b, rtol=1e-11).x, 1e-8
    yield "GMRES with ILU", layout, ovs.GMRES(wind, "ilu").solve(b, rtol=1e-11).x, 1e-8
    for variant in ("auto", "original", "contiguous", "branch", "reordered"):
        matrix = ovs.SparseMatrix(layout, Problem(layout.shape).rows(indexes), variant=variant)
        yield f"CG, {variant}", layout, ovs.CG(matrix).solve(b, rtol=0, maxiter=10).x, 1e-12
    for method in ("a2a", "shift", "reduced"):
        yield f"Tridiagonal, {method}", layout, ovs.Tridiagonal(layout, -1, 3 + b, -0.5, method=method).solve(b), 1e-12
    ring = ovs.Layout(layout.shape, procs=MPI.Compute_dims(runtime.size, 3), periodic=True, runtime=runtime)
    yield "FourierPoisson", ring, ovs.FourierPoisson(ring, s=1.0, effort="estimate").solve(b), 1e-11
    cyclic = ovs.Tridiagonal(ring, -1, 3 + b, -0.5, method="shift", tuning={"batch": 20})
    yield "Tridiagonal, cyclic", ring, cyclic.solve(b), 1e-12
    walls = {"x-": ovs.Robin(1.0, 0.5, 1.0), "y": ovs.Neumann()}
    yield "DirectPoisson", layout, ovs.DirectPoisson(layout, bc=walls, effort="estimate").solve(b), 1e-11
    fft = ovs.FFT(layout, dtype=float, kinds=("fft", "dct2", "fft"), order="transposed", effort="estimate")
    yield "FFT of three axes", fft.target, fft.forward(b), 1e-12
    transpose = ovs.Transpose(layout)
    yield "Transpose", transpose.target, transpose(b), 0.0
    for n in (36_000, 10_007, 250 * 270):
        line = ovs.Layout(n, runtime=runtime)
        yield f"FFT of {n}", line, ovs.FFT(line, effort="estimate").forward(np.cos(line.indices()[0] ** 2)), 1e-12
    heat = ovs.Scalar("heat", prandtl=0.7, lower=ovs.Dirichlet(1.0), upper=ovs.Dirichlet(0.0), buoyancy=2.0)
    for viscous, scalars in (("explicit", []), ("implicit", [heat])):
        channel = ovs.ChannelFlow(
            nx=12, ny=10, nz=14, re_tau=180, viscous=viscous, scalars=scalars, effort="estimate", runtime=runtime
        )
        channel.perturb()
        channel.run(steps=5)
        yield f"ChannelFlow, {viscous}", channel.layout, channel.velocity()[2], 1e-11
    thermal = nozzle.started((9, 10, 16), runtime, tolerance=1e-11)
    thermal.run(steps=2)
    yield "ThermalFlow", thermal.layout, thermal.temperature(), 1e-9


def main() -> None:
    world = MPI.COMM_WORLD
    with ovs.Runtime(threads=1, overlap="manual") as runtime:
        found = [(name, layout.gather(block), allowed) for name, layout, block, allowed in answers(runtime)]
    hosts = len(set(world.allgather(MPI.Get_processor_name())))
    if world.rank:
        return
    print(f"{world.size} ranks on {hosts} host(s), against one rank")
    with ovs.Runtime(MPI.COMM_SELF, threads=1) as alone:
        for (name, whole, allowed), (_, _, expected, _) in zip(found, answers(alone), strict=True):
            print(f"  {name:32}{(error := np.abs(whole - expected).max() / np.abs(expected).max()):.0e}", flush=True)
            if not error <= allowed:
                sys.exit(f"wrong answer: at most {allowed:.0e} is allowed")


if __name__ == "__main__":
    main()
