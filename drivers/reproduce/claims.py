"""What each source claims, beside the figure of ours that bears on it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from math import inf
from typing import Any, NamedTuple

from ..common.figures import spread
from .verdicts import NOISE, NOT_SEEN, REPRODUCED, Claim, claim, ratio

Results = dict[str, Any]

_MEMORY_COPY = "Between ranks on one host a message is a memory copy."
_MANY_WAYS = (
    "The lecture's cache had two ways. Most today have eight or more, which is more than these loops have streams."
)


def _sor(results: Results) -> Iterator[Claim]:
    first, *_, last = ranks = results["ranks"]
    speed_up, why = ratio(first["computation"], last["computation"]), "The ranks share one memory."
    efficiency = spread(sample / last["ranks"] for sample in speed_up["samples"])
    statement, note = "Computation shrinks in step with the ranks (Fig. 4)", f"on {last['ranks']} ranks"
    yield claim(statement, "89% efficient", efficiency, (0.7, inf), why, form=".0%", note=note)
    statement, theirs = "Communication hardly shrinks, so its share grows (Fig. 4)", "0.91 of it is left"
    if len(ranks) > 2:
        left, why = ratio(last["communication"], ranks[1]["communication"]), "The faces shrink quickly at this size."
        yield claim(statement, theirs, left, (0.7, inf), why, note="emulated link")
    else:
        yield Claim(statement, theirs, "not measured", NOT_SEEN, "One rank sends nothing, so it takes --ranks 4.")
    if len(threads := results["threads"]) > 1:
        yield claim(
            "Memory is saturated, so the last core adds almost nothing (Fig. 5)",
            "almost no speed-up",
            ratio(threads[-2]["computation"], threads[-1]["computation"]),
            (-inf, 1.15),
            "So few cores do not saturate this memory.",
            note=f"the speed-up from thread {threads[-1]['threads']}",
        )
    for case in (case for case in results["models"] if case["link"]):
        models, own = case["models"], case["dedicated_core"]
        statement = (
            f"Manual hides most of the communication, on a {'dedicated' if own else 'shared'} core (Figs. 10-13)"
        )
        why = (
            "The core that is given up did too much of the computing."
            if own
            else "Handing off costs much of what it saves."
        )
        if manual := models.get("manual"):
            noise = Claim(statement, "60 to 90%", "no share can be told (emulated link)", NOISE, "")
            yield (
                claim(statement, "60 to 90%", manual["share"], (0.6, inf), why, form=".0%", note="emulated link")
                if manual["share"]
                else noise
            )
        if manual and models.get("schedule"):
            gain = ratio(models["schedule"]["total"], manual["total"])
            yield claim(
                "Manual is faster than Schedule", "in all eight cases", gain, (1, inf), why, note="emulated link"
            )


def _thermal(results: Results) -> Iterator[Claim]:
    share, why = results["links"][0]["solver_share"], "On so small a grid SOR needs few iterations."
    yield claim("The flow code spends most of its time in SOR", "most", share, (0.5, inf), why, form=".0%")


def _tdma(results: Results) -> Iterator[Claim]:
    native, *_, slowest = results["links"]
    yield claim(
        "All-to-all takes far longer than the solve, so it cannot be hidden (Table 3)",
        "5.4 to 98 times as long",
        slowest["a2a_over_tdma"],
        (5.4, inf),
        "The solve is slow here beside the link.",
        form=".1f",
        note="emulated link",
    )
    for case, statement, theirs, bounds, why in (
        (slowest, "Between engines, shift is over twice as fast as a2a (Fig. 7)", "over 2", (2, inf), _MEMORY_COPY),
        (
            native,
            "Within one engine, it is not",
            "under 2",
            (-inf, 2),
            "With so few ranks, shift's pipeline fills at once.",
        ),
    ):
        note = "emulated link" if case["link"] else "native link"
        yield claim(statement, theirs, case["methods"]["shift"]["speed_up"], bounds, why, form=".1f", note=note)


def _steps(results: Results) -> dict[tuple[str, str], Any]:
    return {(row["split"], row["method"]): row["seconds_per_step"] for row in results["runs"]}


def _channel(results: Results) -> Iterator[Claim]:
    shift = [seconds for (_, method), seconds in _steps(results).items() if method == "shift"]
    if len(shift) > 1:
        gain, why = ratio(shift[-1], shift[0]), "Threads share the planes well here, and send nothing."
        yield claim(
            "Flat MPI beats threads within an engine (Fig. 6)", "faster", gain, (1, inf), why, note="times as fast"
        )
    more = results["peak_bytes"]["a2a"] / results["peak_bytes"]["shift"]
    yield claim("a2a needs more memory than shift", "it once ran out", more, (1.05, inf), "The buffers are small here.")


def _channel_on_a_link(results: Results) -> Iterator[Claim]:
    steps = {method: seconds for (_, method), seconds in _steps(results).items()}
    gain, why = ratio(steps["a2a"], steps["shift"]), "The link is fast beside the transforms."
    yield claim(
        "A whole step is much faster by shift (Table 2)", "1.89 times", gain, (1.3, inf), why, note="emulated link"
    )


def _wave(results: Results) -> Iterator[Claim]:
    theirs, statement = "Orr-Sommerfeld's eigenvalue (our check)", "The method gives a wave its known complex speed"
    yield claim(
        statement, theirs, results["error"], (-inf, 0.01), "The grid is too coarse.", form=".2%", note="the error"
    )


def _fft(results: Results) -> Iterator[Claim]:
    hpcc, tiles, memory = results["hpcc"], results["tiles"]["transpose"], results["memory"]
    yield claim("The transform passes HPC Challenge's rule", "under 16", hpcc["residual"], (-inf, 16), "It is wrong.")
    gain = ratio(tiles["1"], tiles["16"])
    yield claim(
        "A blocked transpose is faster",
        "it uses 16 x 16",
        gain,
        (1, inf),
        "The matrix fits in cache.",
        note="times as fast",
    )
    saved, why = memory["keep"] - memory["overwrite"], "Buffers weigh more at this length."
    note = f"from {memory['keep']:.2f} to {memory['overwrite']:.2f}"
    yield claim("Destroying the input saves an array", "from 3 to 2", saved, (0.75, inf), why, note=note)
    why = "Its two programs shared their kernels. Our tuned one crosses memory twice, and the plain one six times."
    share = results["global_view"]["share"]
    yield claim("The global view is nearly as fast as the tuned code", "90.6%", share, (0.8, inf), why, form=".0%")
    slower, why = (
        1 + results["communicators"]["median"] / hpcc["seconds"]["median"],
        "The cost grows with the ranks: it had 82,944.",
    )
    yield claim("New communicators in every call are ruinous", "5 times as slow", slower, (2, inf), why)


def _course(results: Results) -> Iterator[Claim]:
    (run,) = results["solves"].values()
    ours, theirs = f"{run['iterations']} iterations, {run['last_cell']:.6e}", "826 iterations, 1.459831e+04"
    verdict = REPRODUCED if ours == theirs else NOT_SEEN
    yield Claim("The output at 128^3, and the last cell", theirs, ours, verdict, "It is wrong." * (ours != theirs))


def _variants(results: Results) -> Iterator[Claim]:
    below, at, _ = (case["seconds"] for case in results["variants"] if not case["link"])
    for seconds, name, statement, theirs, bounds, why in (
        (
            below,
            "contiguous",
            "Receiving in place changes little",
            "1.00",
            (0.9, 1.1),
            "The copy weighs more on small blocks.",
        ),
        (below, "branch", "Overlap by a branch is slower", "1.17", (1.02, inf), "This CPU predicts the branch well."),
        (
            below,
            "reordered",
            "On a fast network, overlap gains nothing",
            "1.03",
            (0.95, inf),
            "The exchange is slow here.",
        ),
        (at, "reordered", "At a power of two, reordering wins", "0.46", (-inf, 0.8), _MANY_WAYS),
    ):
        yield claim(
            statement, theirs, ratio(seconds[name], seconds["original"]), bounds, why, note="of the original's time"
        )


def _cache(results: Results) -> Iterator[Claim]:
    at, above = results["cache"].values()
    slower = ratio(at["plain"], above["plain"])
    yield claim("A power of two is slower than the next size", "2.18 times, for a cell", slower, (1.3, inf), _MANY_WAYS)
    if cured := at.get("Cuthill-McKee, padded"):
        gain, why = ratio(at["plain"], cured), "There is little conflict here to cure."
        yield claim("Reordering and padding cure it", "2.01 times as fast", gain, (1.3, inf), why)
    conflict = ratio(*(results["strides"][name]["65536"] for name in ("plain", "padded")))
    statement = "Lines a power of two apart evict each other"
    yield claim(
        statement, "its explanation", conflict, (1.3, inf), "This cache hashes its sets.", note="times the latency"
    )


class Source(NamedTuple):
    title: str
    credit: str
    experiments: Mapping[str, Callable[[Results], Iterator[Claim]]]


SOURCES = (
    Source(
        "A dedicated communication core for SOR",
        "Soga et al., Supercomputing Frontiers and Innovations 7(4), 4-15, 2020",
        {"sor": _sor, "thermal": _thermal},
    ),
    Source(
        "Channel flow without all-to-all",
        "Yamamoto, Takizawa, Kato and Isobe, Cyberscience Center, Tohoku University, 2021",
        {"tdma": _tdma, "channel": _channel, "channel-link": _channel_on_a_link, "wave": _wave},
    ),
    Source(
        "The six-step FFT in global view", "Shimosaka, Murai and Sato, RIKEN and University of Tsukuba", {"fft": _fft}
    ),
    Source(
        "Overlap and cache conflicts in CG",
        "Nakajima, Introduction to Parallel Programming for Multicore/Manycore Clusters, University of Tokyo",
        {"course": _course, "variants": _variants, "cache": _cache},
    ),
)

Judged = list[tuple[Source, dict[str, list[Claim]]]]


def judge(results: Mapping[str, Results]) -> Judged:
    """For each source, the claims of each of its experiments that has results."""
    return [
        (source, {name: list(claims(results[name])) for name, claims in source.experiments.items() if name in results})
        for source in SOURCES
    ]
