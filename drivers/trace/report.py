"""The text of the report: the figures, what to try first, and why a job is stuck."""

from __future__ import annotations

import linecache
import math
from collections.abc import Iterator, Sequence
from pathlib import Path

from .analysis import Analysis, Times, communication_efficiency, load_balance, overlap_bound
from .records import MAIN, Place, Sums, Trace, is_poll
from .stuck import cycle

MOST_ROWS = 6
WORTHWHILE = 0.05
"""No advice is given for less than this share of the run."""
SMALL_MESSAGE = 4096
"""Bytes. Below this, a message costs mostly its latency."""


def _table(rows: Sequence[Sequence[str]], left: Sequence[int] = ()) -> list[str]:
    """Lines of aligned columns. Those that are not named in ``left`` are numbers."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    aligned = ([c.ljust(widths[n]) if n in left else c.rjust(widths[n]) for n, c in enumerate(row)] for row in rows)
    return [f"  {'  '.join(row)}".rstrip() for row in aligned]


def _source(place: Place) -> str:
    text = "".join(c if c.isprintable() else " " for c in linecache.getline(place.file, place.line)).strip()
    return text if len(text) <= 44 else f"{text[:41]}..."


def _size(nbytes: float) -> str:
    for unit, scale in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if nbytes >= scale:
            return f"{nbytes / scale:.1f} {unit}"
    return f"{nbytes:.0f} B"


def _ranks(times: Sequence[Times]) -> Iterator[str]:
    """Each rank's seconds; or of many, those that compute least and most."""
    length = sum(times[0]) or 1.0
    shown = sorted(range(len(times)), key=lambda rank: times[rank].computing)
    if len(shown) > MOST_ROWS:
        shown[MOST_ROWS // 2 : -MOST_ROWS // 2] = []
    columns = 4 if any(rank.unsplit for rank in times) else 3
    rows = [["rank", *["computing", "moving data", "waiting for a peer", "in MPI, not split"][:columns]]]
    rows += [[str(n), *(f"{s:.3f} s {s / length:4.0%}" for s in times[n][:columns])] for n in sorted(shown)]
    yield from _table(rows)
    if len(times) > MOST_ROWS:
        yield f"  These compute least and most, of {len(times)} ranks."
    yield f"  Load balance {load_balance(times):.0%}. Communication efficiency {communication_efficiency(times):.0%}."


def _bound(times: Sequence[Times]) -> str:
    saving = overlap_bound(times)
    return f"Overlap could save at most {saving:.3f} s, or {saving / (sum(times[0]) or 1):.0%} of the run."


def _lines(analysis: Analysis) -> Iterator[str]:
    sums = analysis.sums()
    rows = [["line", "call", "calls", "sent", "seconds", "waiting", ""]]
    for each in sums[:MOST_ROWS]:
        file, line, call = place = each.place
        waiting = f"{analysis.waiting_at[place]:.3f}" if analysis.kept_until == math.inf else "?"
        numbers = f"{each.count:,}", _size(each.nbytes), f"{each.seconds:.3f}", waiting
        rows.append([f"{Path(file).name}:{line}", call, *numbers, _source(place)])
    more = f" ({len(sums) - MOST_ROWS} more are in --json)" if sums[MOST_ROWS:] else ""
    yield (
        f"The lines that cost most, summed over the ranks{more}" if sums else "The script made no call that is traced."
    )
    yield from _table(rows, left=(0, 1, 6)) if sums else ()


def advice(analysis: Analysis) -> str:
    """What to try first, and what that takes for granted."""
    doubtful, rank = max((rank.between_polls, number) for number, rank in enumerate(analysis.ranks))
    if doubtful <= WORTHWHILE * analysis.seconds:
        return _advice(analysis)
    return (
        f"{_advice(analysis)}\n  Rank {rank} spent {doubtful:.3f} s between polls that found nothing, taken here to be "
        "computing.\n  If it only waited there, the balance and this advice do not hold: trace a blocking call instead."
    )


def _advice(analysis: Analysis) -> str:
    """Whichever of balance and overlap could save more."""
    computing = [rank.computing for rank in analysis.times]
    imbalance, overlap = max(computing) - sum(computing) / len(computing), overlap_bound(analysis.times)
    sums = analysis.sums()
    if max(imbalance, overlap) < WORTHWHILE * analysis.seconds or (imbalance < overlap and not sums):
        return "make the computing faster. Messages and imbalance cost little here."
    if imbalance >= overlap:
        busiest = computing.index(max(computing))
        return f"share the work more evenly, which could save {imbalance:.3f} s. Rank {busiest} computes longest."
    return _advice_on(sums[0], analysis.waiting_at[sums[0].place])


def _advice_on(costliest: Sums, waiting: float) -> str:
    place, word = costliest.place, costliest.place.call.lower()
    if waiting > costliest.seconds / 2:
        return f"{place} mostly waits, as ranks are late in turn. Send sooner, or compute before you wait."
    if word in ("exchange", "reduction", "agreement", "requests"):
        return f"this library's {place} costs most. runtime.compare says which overlap model hides it."
    if is_poll(word):
        return f"{place} polls on after its peer has posted. Sleep less between polls, or compute between them."
    if word.startswith("wait"):
        return f"the data move inside {place}. Compute more before it, and call Test meanwhile."
    if 0 < costliest.nbytes < SMALL_MESSAGE * costliest.count or word == "barrier":
        return f"{place} pays for latency, and not for bytes. Make fewer such calls."
    if place.call == word:
        return f"{place} pickles its objects. Send arrays by the capitalised call."
    return f"make {place} nonblocking, and compute what does not need it before you wait."


def _notes(analysis: Analysis) -> Iterator[str]:
    for place, count in analysis.never_awaited().most_common(MOST_ROWS):
        yield f"Fault: {count:,} request(s) from {place} were never waited for."
    for place, count in analysis.changed_buffers().most_common(MOST_ROWS):
        yield f"Fault: the buffer of {place} was changed before its wait, {count:,} time(s)."
    if analysis.kept_until < math.inf:
        yield (
            f"The limit on calls was reached at {analysis.kept_until:.3f} s, and after that only sums were kept.\n"
            "  Timelines end there, and later time in MPI is not split into moving and waiting."
        )
    calls = [call for rank in analysis.ranks for call in rank.calls]
    if any(call.thread != MAIN for call in calls):
        yield "Other threads called MPI too. The ranks' times count only those calls that the main thread waited for."
    elif any(rank.threaded for rank in analysis.ranks):
        yield "Other threads ran too. What they computed during a call is not seen, so there may be overlap already."
    if not all(rank.watched for rank in analysis.ranks):
        yield "MPI did not run at THREAD_MULTIPLE, so a stuck job would not have been noticed."
    yield "Not seen, and so counted as computing: MPI calls from C or Fortran, one-sided calls, and MPI-IO."


def screen(analysis: Analysis, script: str) -> Iterator[str]:
    yield f"\nTrace of {script} on {len(analysis.ranks)} rank(s): {analysis.seconds:.3f} s, measured"
    yield from _ranks(analysis.times)
    yield from _lines(analysis)
    yield f"{_bound(analysis.times)} That is only a bound:"
    yield "  a trace of calls cannot tell which computing needs which message."
    yield f"Try first: {advice(analysis)}"
    yield from _notes(analysis)


def replay_screen(analysis: Analysis, machine: str, times: Sequence[Times]) -> Iterator[str]:
    part = f" for the first {analysis.kept_until:.3f} s" if analysis.kept_until < math.inf else ""
    yield f"On {machine}, with a node for each rank: {sum(times[0]):.3f} s{part}, simulated"
    yield from _ranks(times)
    yield f"  {_bound(times)}"


def stuck_screen(trace: Trace) -> Iterator[str]:
    yield "\nThe job is stuck: no rank can go on."
    for rank, place, _, why in trace.halts:
        yield f"  rank {rank} {why}" + (f", in {place}\n      {_source(place)}" if place else "")
    if ring := cycle(trace.halts):
        yield f"These ranks each wait for the next, in a cycle: {' -> '.join(map(str, ring))}"
