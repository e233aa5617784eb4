"""Matrices for the iterative solvers, and SciPy's solution of them."""

import functools

import numpy as np
import pytest
import scipy.sparse
import scipy.sparse.linalg

import overlapsolvers as ovs

from .reference import everywhere, whole_matrix

VARIANTS = ["auto", "original", "contiguous", "branch", "reordered"]


SOLVERS = {
    "cg": ovs.CG,
    "cg with multigrid": functools.partial(ovs.CG, preconditioner="multigrid"),
    "cg with ilu": functools.partial(ovs.CG, preconditioner="ilu"),
    "pipelined": functools.partial(ovs.CG, pipelined=True),
    "multigrid": ovs.Multigrid,
    "sor": ovs.SOR,
    "gmres": ovs.GMRES,
    "bicgstab": ovs.BiCGStab,
}


every_solver = pytest.mark.parametrize("make", SOLVERS.values(), ids=SOLVERS)


def own_rows(layout, whole):
    return scipy.sparse.csr_array(whole)[np.arange(whole.shape[0]).reshape(layout.shape)[layout.slices].ravel()]


def from_dense(layout, whole, **options):
    return ovs.SparseMatrix(layout, own_rows(layout, np.asarray(whole, float)), **options)


def direct(A, b):
    x = scipy.sparse.linalg.spsolve(whole_matrix(A).tocsc().astype(float), everywhere(A.layout, b).ravel())
    return x.reshape(A.layout.shape)[A.layout.slices]


def centers(layout):
    return [(i + 0.5) / n for i, n in zip(layout.indices(), layout.shape, strict=True)]
