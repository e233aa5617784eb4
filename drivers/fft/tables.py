"""The results as text, beside the paper's."""

from __future__ import annotations

from typing import Any

from ..common.figures import overlapping, spread_text
from ..common.job import say
from ..common.report import table

STEPS = {
    "pack": "1     pack panels of columns",
    "columns": "1-3   transpose, transform and twiddle tiles",
    "keep": "4     keep this rank's rows",
    "rows": "4-6   gather, transform and transpose tiles",
    "unpack": "6     unpack panels",
    "chirp": "      Bluestein's chirps",
    "all-to-all": "1,4,6 all-to-all that nothing hid",
}


def _ms(figure: dict[str, Any]) -> str:
    return spread_text(figure, ".2f", 1e3)


def global_fft(row: dict[str, Any], n: int, ranks: int) -> None:
    say(
        "",
        f"Global FFT: {_ms(row['seconds'])} ms, {spread_text(row['gflops'], '.2f')} Gflop/s",
        f"  Round trip: max error / (ln(n) eps) = {row['residual']:.2f}, against a threshold of {row['threshold']:g}: "
        f"{'passed' if row['passed'] else 'FAILED'}.",
        f"  Forward transform against known values: max error {row['known_values_error']:.1e}.",
        f"MPIFFT_N={n}",
        f"MPIFFT_Gflops={row['gflops']['median']:.6g}",
        f"MPIFFT_maxErr={row['max_error']:.6g}",
        f"MPIFFT_Procs={ranks}",
    )


def steps(columns: dict[str, Any], link: object) -> None:
    say("", f"Milliseconds in each step, on rank 0's calling thread, link: {link or 'native'}")
    names = {
        key: name for key, name in {**STEPS, "total": "      all"}.items() if any(key in c for c in columns.values())
    }
    rows = [[name, *(_ms(c[key]) if key in c else "-" for c in columns.values())] for key, name in names.items()]
    shares = (c["all-to-all"]["median"] / c["total"]["median"] if "all-to-all" in c else 0 for c in columns.values())
    table(["steps", *columns], [*rows, ["      the all-to-all's share", *(f"{share:.0%}" for share in shares)]])
    if len(columns) == 2 and overlapping(*(column["total"] for column in columns.values())):
        say(
            "  What overlap gains is within the noise" + ("." if link else ": on one host, a message is a memory copy.")
        )


def global_view(row: dict[str, Any] | None) -> None:
    say("", "Tuned against global view")
    if row is None:
        say("  The global view needs a length with two large factors.")
        return
    table(
        ["tuned, ms", "global view, ms", "its share of the tuned rate", "paper"],
        [[_ms(row["tuned"]), _ms(row["global_view"]), spread_text(row["share"], ".0%"), "90.6%"]],
    )
    if overlapping(row["tuned"], row["global_view"]):
        say("  The difference is within the noise.")
    elif row["share"]["median"] < 0.85:
        say(
            "  The paper's two programs shared their kernels, and differed in how they wrote the transposes.",
            "  Ours differ more: the global view crosses memory in each of six steps, and the tuned one twice.",
        )


def memory(vectors: dict[str, float]) -> None:
    say("", "Peak memory in arrays, as a multiple of the vector, with the input and the output")
    table(
        ["overwrite", "here", "paper"], [[True, f"{vectors['overwrite']:.2f}", 2], [False, f"{vectors['keep']:.2f}", 3]]
    )


def tiles(seconds: dict[str, Any]) -> None:
    say("", "Milliseconds against the tile (the paper's is 16 x 16)")
    rows = [
        [tile, _ms(move), _ms(seconds["fft"][tile]) if tile in seconds["fft"] else "-"]
        for tile, move in seconds["transpose"].items()
    ]
    table(["tile", "one transpose", "tuned FFT, overwrite"], rows)
    for name, figures in seconds.items():
        best = min(figures, key=lambda tile: figures[tile]["median"])
        equal = [tile for tile in figures if tile != best and overlapping(figures[tile], figures[best])]
        say(f"  Fastest {name}: {best}" + (f"; within the noise of it: {', '.join(equal)}." if equal else "."))


def communicators(seconds: dict[str, Any], transform: float) -> None:
    slowdown = 1 + seconds["median"] / transform
    say(
        "",
        f"New communicators in every call would add {spread_text(seconds, '.3f', 1e3)} ms: {slowdown:.3f} times as "
        "slow (paper: 5 times).",
    )
    if slowdown < 1.5:
        say("  The paper's effect needs its scale: the cost grows with the ranks, of which it had 82,944.")
