"""A recorded run as a program for `simulate`.

A recording knows how long each work took, and not how many bytes it moved. So a work is taken to be bound by memory,
and is given the bytes that make it last as long on as many of the machine's cores as it had. What the machine decides
is how that time changes with more or fewer threads, and what the messages cost.
"""

from __future__ import annotations

from ..events import Event, Note, Pause, Stint
from .machine import Machine
from .play import place, play
from .program import Rank, SimulatedTransfer


def replay(notes_by_rank: list[list[Note]], machine: Machine, overlap: str, ranks_per_node: int) -> list[Event]:
    """`Timeline.replay`."""
    placement = place(machine, len(notes_by_rank), ranks_per_node)

    def program(rank: Rank) -> None:
        memory = machine.memory_bandwidth / placement.on_its_node(rank.number)
        in_flight: dict[Note, SimulatedTransfer] = {}
        for note in notes_by_rank[rank.number]:
            if isinstance(note, Pause):
                rank.compute("python", seconds=note.seconds)
            elif isinstance(note, Stint) and note.too_small_to_share:
                rank.compute(note.name, seconds=note.seconds)
            elif isinstance(note, Stint):
                rank.compute(note.name, nbytes=note.seconds * min(note.threads * machine.core_bandwidth, memory))
            elif note in in_flight:
                rank.finish(in_flight.pop(note))
            else:
                packing = max(note.posted - note.began, 0.0)
                in_flight[note] = rank.start(note.sends, note.receives, reduce=note.reduced_bytes, packing=packing)

    return play(program, machine, placement, overlap)
