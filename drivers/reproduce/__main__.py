"""``python -m drivers.reproduce``. It starts the jobs, so it is not started by ``mpiexec``, and never starts MPI."""

from __future__ import annotations

import os
import sys
import tempfile
import time
from pathlib import Path

from overlapsolvers.files import write_text

from ..common import files, launching, options
from . import experiments, page


def main() -> int:
    """Run the experiments and write the page. Return the exit status, which is 1 if any of them failed."""
    parser = options.Parser(
        prog="python -m drivers.reproduce",
        description="Runs every experiment, in about 4 minutes, and writes one self-contained HTML page of verdicts.",
        epilog="example: python -m drivers.reproduce --quick --output report.html",
    )
    add = parser.add_argument
    add("--quick", action="store_true", help="smaller sizes and fewer runs: about 2 minutes")
    add("--output", type=Path, metavar="FILE", help="(default: report.html)")
    add("--ranks", type=options.count(2, 4096), default=2, metavar="P", help="at most the cores (default: %(default)s)")
    add("--only", nargs="+", choices=experiments.ALL, metavar="NAME", help=f"of {', '.join(experiments.ALL)}")
    add("--mpiexec", default=os.environ.get("MPIEXEC"), metavar="COMMAND", help="the launcher, with any options")
    args = parser.parse_args()
    launcher = launching.launcher(args.mpiexec)
    args.output = args.output or files.free_name(
        Path("report.html"), lambda path: files.starts_with_mark(path, page.TITLE)
    )
    if args.output.is_dir() or not os.access(args.output.resolve().parent, os.W_OK):
        raise ValueError(f"--output {args.output} must name a file in a folder that exists and is writable")

    names = list(dict.fromkeys(args.only or experiments.ALL))
    began = time.monotonic()
    runs = {}
    with tempfile.TemporaryDirectory() as folder:
        for n, name in enumerate(names, 1):
            print(f"[{n}/{len(names)}] {name} ... ", end="", flush=True)
            run = runs[name] = experiments.run(name, launcher, args.ranks, args.quick, Path(folder))
            last_line = run.printed.strip().splitlines()[-1]
            print(f"{run.seconds:.0f} s" if run.results else f"FAILED: {last_line}", flush=True)
    html = page.document(runs, args.quick, time.monotonic() - began)
    write_text(args.output, html)
    print(f"Wrote {args.output}: {page.tally(runs)}")
    return int(not all(run.results for run in runs.values()))


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (ValueError, OSError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        sys.exit(130)
