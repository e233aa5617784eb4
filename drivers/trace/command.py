"""The tracer's command line."""

from __future__ import annotations

import argparse
import linecache
import os
import pickle
import subprocess
import sys
from pathlib import Path
from typing import NoReturn

from . import job
from .recorder import Recorder
from .records import Trace

DESCRIPTION = """\
Run an unchanged mpi4py script, and say where it waits and whether overlap would pay.
The report goes to the standard error. Options come before the script; what follows it is the script's."""

EXAMPLES = """\
examples:
  mpiexec -n 2 python -m drivers.trace --plot trace.png script.py --size 100
  mpiexec -n 2 python -m drivers.trace --machine cluster.toml script.py
  mpiexec -n 4 python -m drivers.trace --synchronous script.py"""


class RankZeroParser(argparse.ArgumentParser):
    """Only rank 0 prints help or an error. This driver's parser is its own, as the others' imports NumPy."""

    def print_help(self, file: object = None) -> None:
        self._say(self.format_help(), 0)

    def error(self, message: str) -> NoReturn:
        self._say(f"error: {message} (see --help)\n", 2)

    def _say(self, text: str, status: int) -> NoReturn:
        from mpi4py import MPI

        if MPI.COMM_WORLD.rank == 0:
            print(text, end="", file=sys.stderr if status else sys.stdout, flush=True)
        sys.exit(status)


def parse() -> argparse.Namespace:
    parser = RankZeroParser(
        prog="mpiexec -n P python -m drivers.trace",
        description=DESCRIPTION,
        epilog=EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("--json", type=Path, metavar="FILE", help="write the figures")
    add("--plot", type=Path, metavar="FILE", help="draw the timeline, as .png, .pdf or .svg")
    add("--trace", type=Path, metavar="FILE", help="write the timeline, for Perfetto or chrome://tracing")
    add("--machine", metavar="NAME|FILE", help="also simulate the run on a preset, or on the machine in a TOML file")
    add("--synchronous", action="store_true", help="let no send complete before its receive is posted")
    add(
        "--stuck",
        type=float,
        default=job.STUCK_SECONDS,
        metavar="SECONDS",
        help="end the job when all ranks have waited for each other this long (default: %(default)g; inf for never)",
    )
    add("command", nargs=argparse.REMAINDER, metavar="script.py ARGS", help="the script, and its own arguments")
    args = parser.parse_args()
    if args.command[:1] == ["--"]:
        del args.command[0]
    if not args.stuck > 0:
        parser.error(f"--stuck must be a number of seconds above 0, not {args.stuck:g}")
    if not args.command:
        parser.error("name the script to run")
    args.script = args.command[0]
    if not os.path.isfile(args.script):
        parser.error(f"{args.script} is not a file")
    return args


def main() -> NoReturn:
    args = parse()
    python, folder, environment = sys.executable, os.getcwd(), dict(os.environ)  # before the script can change them

    def report(trace: Trace | None) -> bool:
        """With no trace, only check the options. Return whether all went well."""
        command = [python, *["-P"] * sys.flags.safe_path, "-m", "drivers.trace.outputs"]
        sources = {file: entry for file, entry in linecache.cache.copy().items() if len(entry) > 1}  # those it has read
        message = pickle.dumps((args, trace, sources))
        return subprocess.run(command, input=message, cwd=folder, env=environment).returncode == 0

    def may_start() -> bool:
        return not (args.json or args.plot or args.trace or args.machine) or report(None)

    recorder = Recorder(args.script, synchronous=args.synchronous)
    job.run(recorder, args.command, report, stuck=args.stuck, may_start=may_start)
