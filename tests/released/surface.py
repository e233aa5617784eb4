"""What a program can see of the package: its names, arguments, attributes, flags and keys, as plain data.

``record.py`` stored these for release 0.1.0, and the tests hold today's against them. The objects are inspected while
they run, as many attributes are set in helper methods, where a static tool such as griffe does not look.
"""

import inspect
import json
import os
import re
import subprocess
import sys

import numpy as np

import overlapsolvers as ovs

DRIVERS = ("sor", "tdma", "fft", "cg", "channel", "thermal", "doctor", "reproduce")

MATRIX = "%%MatrixMarket matrix coordinate real symmetric\n2 2 3\n1 1 2\n2 1 -1\n2 2 2\n"
"""The ``a.mtx`` that one of the jobs reads."""

JOBS = (
    "sor --experiment all --size 12x6x8 --steps 1 --sweeps 2",
    "tdma --size 14x5x12",
    "fft --size 4096 --effort estimate",
    "cg --size 6",
    "cg --experiment variants --size 6",
    "cg --experiment cache --size 8",
    "cg --matrix a.mtx",
    "channel --size 8x6x9 --steps 10",
    "channel --case re180 --size 8x8x12 --steps 10 --statistics-from 0",
    "channel --case orr-sommerfeld --size 4x1x16",
    "thermal --size 12x6x6 --steps 1 --link native",
    "thermal --case lid --size 8 --steps 5",
    "thermal --case heated --size 8 --steps 5",
    "doctor --size 16x12x10 --measure --nodes 4",
)
"""One for each form that a driver's ``--json`` takes. They run on two ranks and two CPUs."""

_PRINT_FLAGS = """
import argparse, json, runpy, sys

def describe(parser):
    flags = {
        flag: {"nargs": action.nargs, "choices": list(action.choices or ())}
        for action in parser._actions
        for flag in action.option_strings
    }
    print(json.dumps(flags))
    sys.exit()

argparse.ArgumentParser.parse_args = describe
runpy.run_module(f"drivers.{sys.argv[1]}", run_name="__main__")
"""


def examples():
    """An object of each public class."""
    layout = ovs.Layout((4, 4, 4), runtime=ovs.Runtime(threads=1))
    runtime, line = layout.runtime, ovs.Layout(4, runtime=layout.runtime)
    A = ovs.Stencil(layout, 7.0, -1.0, -1.0)
    with runtime.record() as timeline:
        result = ovs.SOR(A).solve(np.ones(layout.local_shape))

    class Identity:
        indices = line.indices()[0]
        indptr = np.arange(len(indices) + 1)
        data = np.ones(len(indices))

    objects = [
        runtime,
        layout,
        timeline,
        result,
        A,
        ovs.Link(0, 1),
        ovs.Halo(layout),
        ovs.Redistribute(layout, layout),
        ovs.Transpose(layout),
        ovs.Diffusion(layout),
        ovs.SparseMatrix(line, Identity),
        ovs.SOR(A),
        ovs.Multigrid(A),
        ovs.CG(A),
        *(getattr(ovs, name)(A) for name in ("GMRES", "BiCGStab") if hasattr(ovs, name)),  # 0.1.0 has neither
        ovs.FFT(line, effort="estimate"),
        ovs.Tridiagonal(layout, -1, 3, -1),
        ovs.FourierPoisson(ovs.Layout((4, 4, 4), periodic=True, runtime=runtime), effort="estimate"),
        *([ovs.DirectPoisson(layout, effort="estimate")] if hasattr(ovs, "DirectPoisson") else []),
        ovs.ChannelFlow(nx=4, ny=4, nz=4, re_tau=10, statistics_every=1, effort="estimate", runtime=runtime),
        ovs.ThermalFlow(nx=4, ny=1, nz=4, viscosity=0.1, runtime=runtime),
        ovs.Robin(1, 1),
        ovs.Dirichlet(),
        ovs.Neumann(),
        *([ovs.Scalar("T", prandtl=1, lower=ovs.Neumann(), upper=ovs.Neumann())] if hasattr(ovs, "Scalar") else []),
        ovs.Wall(),
        ovs.Inflow(velocity=(0, 0, 0)),
        ovs.Outflow(),
        ovs.BlowUpError(),
        ovs.ConvergenceWarning(),
    ]
    return {type(example).__name__: example for example in objects}


def _arguments(function):
    """Each argument's kind and default, in their order."""
    return {
        name: [parameter.kind.name, "required" if parameter.default is parameter.empty else repr(parameter.default)]
        for name, parameter in inspect.signature(function).parameters.items()
    }


def _class(example):
    cls = type(example)
    bases = [base.__name__ for base in cls.__mro__ if base.__name__ in ovs.__all__ or base.__module__ == "builtins"]
    if isinstance(example, Exception):
        return {"bases": bases, "methods": {}, "attributes": []}
    names = [name for name in dir(example) if name[0] != "_" or name in ("__call__", "__matmul__", "__enter__")]
    methods = {name: _arguments(getattr(example, name)) for name in names if inspect.isroutine(getattr(example, name))}
    attributes = [name for name in names if name not in methods]
    return {"bases": bases, "methods": {"constructor": _arguments(cls), **methods}, "attributes": attributes}


def library():
    """The public classes, and the keys of the dictionaries that they return. Collective."""
    objects = examples()
    channel, thermal = objects["ChannelFlow"], objects["ThermalFlow"]
    channel.step()
    thermal.step()
    dictionaries = {
        "Runtime.totals": objects["Runtime"].totals,
        "Result.timings": objects["Result"].timings,
        "Timeline.events": objects["Timeline"].events[0]._asdict(),
        "ChannelFlow.statistics": channel.statistics(),
    }
    for flow in (channel, thermal):
        name = type(flow).__name__
        dictionaries[f"{name}.options"] = flow.options
        dictionaries[f"{name}.timings"] = flow.timings
        dictionaries[f"{name}.diagnostics"] = flow.diagnostics()
    return {
        "classes": {name: _class(example) for name, example in objects.items()},
        "keys": {name: list(dictionary) for name, dictionary in dictionaries.items()},
    }


def flags(driver):
    """Each of a driver's flags, with the number of its values and their choices."""
    done = subprocess.run([sys.executable, "-c", _PRINT_FLAGS, driver], capture_output=True, text=True, check=True)
    return json.loads(done.stdout)


def _paths(value):
    """Every key, behind those that lead to it. Keys that are sizes or counts are data, and are shown as ``*``."""
    if isinstance(value, list):
        for item in value:
            yield from _paths(item)
    if isinstance(value, dict):
        for key, item in value.items():
            name = "*" if re.fullmatch(r"[\dx]+", key) else key
            yield name
            if key != "share":  # which is null whenever the noise hides it
                yield from (f"{name}/{path}" for path in _paths(item))


def json_keys(job, mpiexec, folder):
    """Run one of `JOBS` in an empty folder, and return the keys that it wrote."""
    (folder / "a.mtx").write_text(MATRIX)
    two_cpus = ",".join(map(str, sorted(os.sched_getaffinity(0))[:2]))
    arguments = f"drivers.{job} --repeat 1 --json a.json".split()
    command = ["taskset", "-c", two_cpus, *mpiexec, "-n", "2", sys.executable, "-m", *arguments]
    done = subprocess.run(command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=200)
    assert done.returncode == 0, done.stderr
    return sorted(set(_paths(json.loads((folder / "a.json").read_text()))))
