"""The lecture's two tables, held against the misses of the simulated cache. Nothing is fitted, and nothing timed."""

from __future__ import annotations

import functools
import itertools
import statistics
from collections.abc import Iterator, Mapping
from typing import Any

from ..common.claims import Claim, Constant, derived, judge, stated
from .address_stream import ALL_FACES, SAMPLE, Faces, Program, miss_ratio, run
from .cache_simulator import Cache

FX10 = Cache()

MISS_RATIOS = {
    "128^3": (Program(128), 0.1359),
    "128^3, Cuthill-McKee": (Program(128, cuthill_mckee=True), 0.0565),
    "128^3, Cuthill-McKee, padded": (Program(128, cuthill_mckee=True, padding=128), 0.0420),
    "129^3": (Program(129), 0.0397),
    "129^3, Cuthill-McKee": (Program(129, cuthill_mckee=True), 0.0411),
    "129^3, Cuthill-McKee, padded": (Program(129, cuthill_mckee=True, padding=128), 0.0411),
}
"""The lecture's runs on one node, in Fortran, with the share of their loads and stores that missed the first level."""
ACCESSES = 8.28e10 / (826 * 128**3)
"""Its loads and stores for a cell in an iteration."""

LECTURE_VARIANTS = ("original", "contiguous", "branch", "reordered")
SECONDS = {
    508: (33.0, 33.0, 38.7, 34.0),
    512: (78.1, 78.0, 87.3, 36.3),
    516: (35.7, 35.5, 41.7, 46.8),
    636: (82.4, 82.0, 93.9, 84.4),
    640: (109.6, 109.4, 127.4, 88.8),
    644: (85.0, 85.1, 97.3, 87.5),
    744: (160.0, 159.8, 182.5, 154.9),
}
"""Its whole solves on 4 x 4 x 4 nodes, by the cube's side, for each of the variants."""
SIMULATED_VARIANTS = ("original", "branch", "reordered")
RANKS: tuple[Faces, ...] = (ALL_FACES, ALL_FACES[:3])
"""Two stand for the 64: one in the middle, which has the most ghosts, and one in a corner, which has the fewest."""

APART = 0.10
"""Two figures differ if one is so much above or below the other."""
SLOW = 0.15
"""A size is slow if a cell costs so much more than at the median size."""

Table = Mapping[str, Mapping[int, float]]
"""A cost for a cell in an iteration, by the variant and the whole cube's side."""


@functools.cache
def ratio_of(program: Program, cache: Cache = FX10) -> float:
    """The miss ratio of an iteration."""
    return miss_ratio(run(program, cache))


def misses_waited_for(
    side: int, variant: str, ranks: tuple[Faces, ...] = RANKS, sample: int | None = SAMPLE, **assumed: Any
) -> float:
    """The misses for a cell, if every thread had as many in each loop as the thread that has most, on any rank.

    That one sets the pace: threads wait for each other after each loop, and ranks at each dot product and exchange.
    """
    counts = [run(Program(side, shared, variant, **assumed), FX10, sample) for shared in ranks]
    busiest = [max(rank[loop].misses.max() * len(rank[loop].misses) for rank in counts) for loop in counts[0]]
    return float(sum(busiest)) / side**3


@functools.cache
def our_table() -> Table:
    """The misses that are waited for."""
    table: dict[str, dict[int, float]] = {variant: {} for variant in SIMULATED_VARIANTS}
    for side, variant in itertools.product(SECONDS, SIMULATED_VARIANTS):
        table[variant][side] = misses_waited_for(side // 4, variant)
    return table


def their_table() -> Table:
    """The lecture's seconds over side^4, as the iterations grow with the side."""
    return {name: {side: row[n] / side**4 for side, row in SECONDS.items()} for n, name in enumerate(LECTURE_VARIANTS)}


def over_original(table: Table, variant: str) -> dict[int, float]:
    return {side: cost / table["original"][side] for side, cost in table[variant].items()}


def _order(ratio: float) -> int:
    """Whether the first of two figures is the larger (1), the smaller (-1), or much the same (0)."""
    return int(ratio > 1 + APART) - int(ratio < 1 - APART)


def _slow(table: Table) -> set[tuple[str, int]]:
    usual = {variant: statistics.median(table[variant].values()) for variant in SIMULATED_VARIANTS}
    return {(name, side) for name in usual for side in SECONDS if table[name][side] > (1 + SLOW) * usual[name]}


ONE_AT_A_TIME = (
    "Our loops over vectors take one entry at a time, so in a conflict every access misses. Compiled loops take "
    "several from a line before it is dropped."
)
NOT_SECONDS = "Ours is a ratio of misses, and the lecture's one of seconds."


def miss_ratio_claims() -> Iterator[Claim]:
    """On the lecture's table of 128^3 against 129^3."""
    slide = 'the slide "Results Fortran"'
    claims = {
        case: judge(
            "miss ratio", case, "simulated", ratio_of(program), theirs, ".1%", source=stated(slide), cause=ONE_AT_A_TIME
        )
        for case, (program, theirs) in MISS_RATIOS.items()
    }
    yield from claims.values()

    figures = {case: (ratio_of(program), theirs) for case, (program, theirs) in MISS_RATIOS.items()}
    pairs = list(itertools.permutations(figures.values(), 2))
    apart = [a > b for (a, their_a), (b, their_b) in pairs if _order(their_a / their_b) > 0]
    unequal = [a > b for (a, their_a), (b, their_b) in pairs if their_a > their_b]
    summary = functools.partial(judge, "how the cases compare", kind="simulated", source=derived(slide))
    yield summary("pairs in order, of those 10% apart", ours=sum(apart), theirs=len(apart), form="d", margin=0)
    chance = "Four of the ratios are so close that the arrays' addresses decide their order."
    yield summary("pairs in order, of all", ours=sum(unequal), theirs=len(unequal), form="d", unjudged=chance)
    (at, their_at), (above, their_above) = figures["128^3"], figures["129^3"]
    yield summary(
        "miss ratio at 128^3 over that at 129^3",
        ours=at / above,
        theirs=their_at / their_above,
        form=".1f",
        parts=[claims["128^3"], claims["129^3"]],
        cause=ONE_AT_A_TIME,
    )
    yield summary(
        "loads and stores for a cell",
        ours=float(sum(loop.accesses.sum() for loop in run(Program(128), FX10).values())) / 128**3,
        theirs=ACCESSES,
        form=".1f",
        source=derived(f"{slide}: 8.28e10, over 128^3 cells and the course's 826 iterations"),
        unjudged="The lecture does not give its iterations. The 826 are from another program of its course.",
    )


def variant_claims() -> Iterator[Claim]:
    """On the lecture's table of variants. The misses can say which cases are slow, but not how slow."""
    ours, theirs = our_table(), their_table()
    reordered, their_reordered = over_original(ours, "reordered"), over_original(theirs, "reordered")
    summary = functools.partial(judge, "how the cases compare", kind="simulated", form="d", margin=0)
    yield summary(
        "sizes where reordered wins, loses or ties alike",
        ours=sum(_order(reordered[side]) == _order(their_reordered[side]) for side in SECONDS),
        theirs=len(SECONDS),
        source=derived("the table of variants: src2's seconds over src's, with a tie if they are within 10%"),
    )
    cases = len(SECONDS) * len(SIMULATED_VARIANTS)
    yield summary(
        "sizes and variants that are slow or not alike",
        ours=cases - len(_slow(ours) ^ _slow(theirs)),
        theirs=cases,
        source=derived("the table of variants: slow if seconds / side^4 is 15% above its column's median"),
        cause=f"We find reordered slow at 512 and 640 too. {ONE_AT_A_TIME}",
    )
    for variant, program in (("reordered", "src2"), ("branch", "src1")):
        their_ratios = over_original(theirs, variant)
        for side, ratio in over_original(ours, variant).items():
            yield judge(
                f"misses, {variant} / original",
                f"{side}^3",
                "simulated",
                ratio,
                their_ratios[side],
                source=derived(f"the table of variants: {program}'s seconds over src's"),
                unjudged=NOT_SECONDS,
            )


VARIED_CASES = ("128^3", "128^3, Cuthill-McKee", "128^3, Cuthill-McKee, padded", "129^3")
ASSUMPTIONS: dict[tuple[str, str], dict[str, tuple[dict[str, Any], Cache]]] = {
    ("entries that a loop over vectors takes at once", "1"): {
        f"{n} at once": ({"at_once": n}, FX10) for n in (2, 4, 8, 16)
    },
    ("where the arrays start", "at random"): {
        **{f"draw {n}": ({"seed": n}, FX10) for n in (1, 2, 3)},
        "all in one set": ({"seed": None}, FX10),
    },
    ("the columns of W", "r, p, q, as in the lecture"): {
        "r, q, p": ({"columns_of_w": ("r", "q", "p", "inverse")}, FX10),
    },
    ("the line that a set drops", "the least recently used"): {
        "first in, first out": ({}, Cache(first_in_first_out=True)),
    },
}
"""For each assumption and what we take for it, the other choices, as changes to the program and as a cache."""


def variations() -> dict[str, list[float]]:
    """The miss ratios of `VARIED_CASES` under each of the other choices."""
    others = {choice: change for choices in ASSUMPTIONS.values() for choice, change in choices.items()}
    ratios: dict[str, list[float]] = {choice: [] for choice in others}
    for case in VARIED_CASES:  # one at a time, so that its cells are numbered once
        for choice, (changes, cache) in others.items():
            ratios[choice].append(ratio_of(MISS_RATIOS[case][0]._replace(**changes), cache))
    return ratios


def constants() -> Iterator[Constant]:
    """The assumptions, each with what the other choices give."""
    for (name, value), choices in ASSUMPTIONS.items():
        others = []
        for choice, (changes, cache) in choices.items():
            at, above = (ratio_of(Program(side, **changes), cache) for side in (128, 129))
            others.append(f"{choice}, {at:.1%} and {above:.1%}")
        why = f"assumed. The miss ratios at 128^3 and 129^3 with other choices: {'; '.join(others)}"
        yield Constant(name, value, why, fitted=False)


def finding() -> str:
    """What the simulated cache explains of the lecture."""
    at, _, cured, above, *_ = (f"{ratio_of(program):.1%} [{theirs:.1%}]" for program, theirs in MISS_RATIOS.values())
    reordered = over_original(our_table(), "reordered")
    wins, loses = (" and ".join(f"{n}^3" for n in SECONDS if _order(reordered[n]) == sign) for sign in (-1, 1))
    return (
        f"The cache decides instead: reordering saves misses at {wins} and adds them at {loses}, where the lecture's "
        f"time falls and rises. The gain at 640^3 rests on our guess that a vector has room for its ghosts, and no "
        f"more. With nothing fitted, {above} of the loads and stores miss at 129^3, and {cured} at "
        f"128^3 with the remedies, but without them we have too many: {at}."
    )
