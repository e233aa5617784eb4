"""A transform over several axes, as a short list of stages. ``route.py`` chooses them.

A *stage* transforms the axes that are whole in its blocks. It goes through its block in chunks, and for each:

1. Pull: fetch the chunk from the ranks that own it, if the array is not in this stage's blocks.
2. Transform it along each of the stage's axes in turn, a slice at a time, while that is in cache (``lines.py``).
3. Push: send it to the ranks that own it in the next stage, or in the result.

The stage works on its *near* blocks, and the array is stored in other, *far* blocks. A `Crossing` plans the messages
between them. So a chunk's points are in pieces: the one that this rank owns on both sides is in its far block, and each
of the others is in a message. From left to right this is a push, and from right to left a pull::

    the stage's tiles  <->  near buffer  <-- messages -->  far buffer  <->  far block
            ^------------------------ this rank's own piece ------------------^

The chunks run as a pipeline, so one travels while the next is transformed. The inverse is the mirror image: the stages
in reverse, with each push a pull. For a real array on slabs, with the spectrum left transposed::

    forward:   x, y, push   |   z              inverse:   z   |   pull, y, x

The second stage works in place, so the forward transform needs no array but its input and its output.

If a stage has only one chunk, all that a rank is sent fits in the far buffer. The next stage then reads it from there,
and its inverse writes it there, which saves the copy between that buffer and the far block.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

import numpy as np

from .. import boxes
from ..boxes import on_three_axes
from ..layout import arrays
from ..layout.all_to_all import Crossing, Mailbox, Piece, blocks_of, chunk_count, words
from ..layout.partition import Partition
from ..runtime.context import Context
from ..runtime.engine import Engine
from ..runtime.recorded import Recorder, recorded
from ..runtime.transfers import Exchange
from ..runtime.verbs import Chunk, Verbs
from ..runtime.work import Work
from .butterflies import Butterflies
from .lines import LineTransform, Place, TiledTransform, as_reals, tile_shape
from .plans import Planner
from .route import Leg, resized, route
from .tiles import TILE_BYTES

_KEPT_BATCHES = 4  # sizes of batch, each of which has its own buffers
_SLICES = 8  # in a block of fewer chunks, if each thread then still has a tile's worth. Each takes time to record.


def _on_three_axes(partition: Partition) -> Partition:
    """The same blocks as the kernels see them. An empty one's box is all zeros."""
    missing = np.broadcast_to([0, 1], (partition.size, 2))
    table = np.stack(on_three_axes(list(partition.table.swapaxes(0, 1)), missing), axis=1)
    table[partition.lengths.min(axis=1) == 0] = 0
    return Partition(on_three_axes(partition.shape, 1), table, (False,) * 3, partition.rank)


class FftStage(Recorder):
    """Steps 1 to 3 for a batch of so many ``fields``. Only `run` is collective.

    Going forward it reads the blocks ``ends[0]``, and writes ``ends[1]``. Each pair of attributes is for those two.
    ``previous`` is the stage before it, if there is one.
    """

    def __init__(
        self,
        engine: Engine,
        leg: Leg,
        transforms: list[TiledTransform],
        ends: tuple[Partition, Partition],
        fields: int,
        tuning: dict[str, int],
        previous: FftStage | None,
    ) -> None:
        super().__init__(engine)
        self._transforms = transforms
        self._fields = fields
        self.dtypes = transforms[0].dtypes[0], transforms[-1].dtypes[1]
        self.shapes = (fields, *ends[0].local_shape), (fields, *ends[1].local_shape)
        near, far = [_on_three_axes(leg.before), _on_three_axes(leg.after)], [_on_three_axes(end) for end in ends]
        moves = [not np.array_equal(near[end].table, far[end].table) for end in (0, 1)]
        self.works_in_place = (
            not any(moves) and self.dtypes[0] == self.dtypes[1] and leg.before.shape == leg.after.shape
        )
        self._blocks = [Piece.packed(each.box) for each in far]

        nbytes = fields * max(leg.before.largest_block, leg.after.largest_block) * self.dtypes[1].itemsize
        wanted = 1  # one transform, with no messages to hide, gains nothing from chunks
        if any(moves) or len(transforms) > 1:
            wanted = chunk_count(nbytes, engine.size if any(moves) else 1, tuning)
        chunks = [self._cut(each.table, wanted) for each in near]
        self._chunks = [boxes.as_box(chunk[engine.rank]) for chunk in chunks[0]]

        def crossing(end: int) -> Crossing:
            def part(box: boxes.Box, rank: int, n: int) -> boxes.Box:
                return boxes.intersect(box, boxes.as_box(chunks[end][n, rank]))

            sides, turns = (blocks_of(near[end]), blocks_of(far[end])), 1 + sum(moves)
            return Crossing(engine, *sides, part, len(self._chunks), self.dtypes[end], fields=fields, turns=turns)

        self._crossings = [crossing(end) if moves[end] else None for end in (0, 1)]
        """From the near blocks to the far ones."""
        self._buffers = [crossing.at_source if crossing else None for crossing in self._crossings]
        """Where the points are that are not in this rank's far block."""
        self._fills_far_block = moves
        """Whether it copies between the far buffer and the far block."""
        if previous and (push := previous._crossings[1]) and len(previous._chunks) == len(self._chunks) == 1:
            self._buffers[0], previous._fills_far_block[1] = push.at_target, False
        self._slices = [[chunk] for chunk in self._chunks]
        """The parts of each chunk that go through all the transforms in turn."""
        self._between = np.empty(0, self.dtypes[0])
        """A slice after the first of two transforms."""
        if len(transforms) > 1:
            count = max(min(nbytes // (engine.slots * TILE_BYTES), _SLICES) // len(self._chunks), 1)
            self._slices = [
                list(map(boxes.as_box, self._cut(own[None], count)[:, 0])) for own in chunks[0][:, engine.rank]
            ]
            largest = max(boxes.volume(self._after_first_axis(box)) for slices in self._slices for box in slices)
            self._between = engine.zeros([fields * largest], transforms[0].dtypes[1])

    def _cut(self, table: np.ndarray, wanted: int) -> np.ndarray:
        """Each box of a table in about so many parts of whole tiles, as (part, box, axis, start or stop)."""
        lengths = (table[..., 1] - table[..., 0]).max(axis=0).tolist()
        free = [axis for axis in range(3) if all(axis != each.axis for each in self._transforms)]
        tile = {axis: max(each.tile_shape[axis] for each in self._transforms) for axis in free}
        axis = max(free, key=lambda axis: min(lengths[axis] // tile[axis], wanted))  # the slowest that gives enough
        thickness = tile[axis] * max(math.ceil(lengths[axis] / (wanted * tile[axis])), 1)
        offsets = np.arange(0, max(lengths[axis], 1), thickness)
        chunks = np.repeat(table[None], len(offsets), axis=0)
        edges = table[:, axis, :1] + offsets[:, None, None] + [0, thickness]
        chunks[:, :, axis] = np.minimum(edges, table[:, axis, 1:])
        return chunks

    def _after_first_axis(self, box: boxes.Box) -> boxes.Box:
        first = self._transforms[0]
        return boxes.with_range(box, first.axis, 0, first.transform.kept)

    def run(self, source: np.ndarray, target: np.ndarray, *, inverse: bool) -> None:
        """Fill ``target`` from ``source``. Both are contiguous, and lie apart unless it `works_in_place`."""
        read, written = arrays.read_only(source.reshape(-1)), target.reshape(-1)
        as_words = (words(read), words(written)) if any(self._fills_far_block) else ()
        self._run(inverse, as_reals(read), as_reals(written), *as_words)

    @recorded()
    def _run(self, verbs: Verbs, inverse: bool, read: np.ndarray, written: np.ndarray, *as_words: np.ndarray) -> None:
        first, last = (1, 0) if inverse else (0, 1)
        pull, push = self._crossings[first], self._crossings[last]

        def take_chunk(n: int) -> Chunk:
            if pull:  # 1
                if self._fills_far_block[first]:
                    verbs.compute(pull.at_target.pack(n, as_words[0]))
                yield [Exchange(pull.at_target.messages(n), pull.at_source.messages(n))]
            source = self._place(read, self._blocks[first], self._buffers[first], n)
            target = self._place(written, self._blocks[last], self._buffers[last], n)
            for box in self._slices[n]:  # 2
                for work in self._works(box, source, target, inverse):
                    verbs.compute(work)
            if push:  # 3
                yield [Exchange(push.at_source.messages(n), push.at_target.messages(n))]
                if self._fills_far_block[last]:
                    verbs.compute(push.at_target.unpack(n, as_words[1]))

        count = len(self._chunks)
        cost_of_chunk = 8 * self._fields * boxes.volume(self._chunks[0]) if count > 1 else 0
        verbs.pipeline(map(take_chunk, range(count)), hidden_behind=cost_of_chunk)

    def _works(self, box: boxes.Box, source: Place, target: Place, inverse: bool) -> list[Work]:
        """Step 2 for a slice."""
        first, second, fields = self._transforms[0], self._transforms[-1], self._fields
        if second is first:
            return [first.work(box, fields, source, target, inverse=inverse)]
        after_first = self._after_first_axis(box)
        between, piece = as_reals(self._between), Piece.packed(after_first)
        written, read = self._place(between, piece), self._place(arrays.read_only(between), piece)
        if inverse:
            return [
                second.work(after_first, fields, source, written, inverse=True),
                first.work(box, fields, read, target, inverse=True),
            ]
        return [
            first.work(box, fields, source, written, inverse=False),
            second.work(after_first, fields, read, target, inverse=False),
        ]

    def _place(self, array: np.ndarray, piece: Piece, mailbox: Mailbox | None = None, n: int = 0) -> Place:
        """A piece of an array, and whatever of chunk ``n`` is in a buffer of the ``mailbox``."""
        if mailbox is None:
            return Place(array, piece, np.empty(0, array.dtype), [])
        return Place(array, piece, as_reals(mailbox.buffer(n)), [parcel.in_buffer for parcel in mailbox.parcels[n]])


class Stages:
    """Some transforms of an array of ``dtype``, each along its own axis. Collective, as is `run`.

    ``target`` is the partition of the result: that of the last stage if ``transposed``, and else one like the caller's.
    """

    def __init__(
        self,
        context: Context,
        planner: Planner,
        partition: Partition,
        transforms: Sequence[LineTransform],
        dtype: np.dtype,
        *,
        transposed: bool,
        tuning: dict[str, int],
    ) -> None:
        self._engine = context.engine
        self._source = partition
        self._tuning = tuning
        self._legs = route(partition, transforms)
        self.target = self._legs[-1].after
        if not transposed:
            self.target = partition
            for transform in transforms:
                self.target = resized(self.target, transform)
        self._tiled = planner.plan(context, lambda: self._make_tiled(planner, dtype))
        self.target_dtype = self._tiled[-1][-1].dtypes[1]
        self._by_batch: dict[int, list[FftStage]] = {}
        self._spare = [np.empty(0, np.uint8)] * 2
        """Room for the array between two stages. Each is allocated when it is first needed."""

    def _make_tiled(self, planner: Planner, dtype: np.dtype) -> list[list[TiledTransform]]:
        tiled: list[list[TiledTransform]] = []
        for leg in self._legs:
            tiled.append([])
            partition = leg.before
            for transform in leg.transforms:
                axis = 2 if transform.axis == partition.ndim - 1 else transform.axis
                largest = _on_three_axes(partition).lengths.max(axis=0).tolist()
                shape = tile_shape(largest, axis, transform.length * dtype.itemsize, self._tuning.get("tile"))
                kind = Butterflies if Butterflies.suit(transform, axis, largest) else TiledTransform
                tiled[-1].append(kind(self._engine, planner, transform, axis, dtype, shape))
                dtype, partition = tiled[-1][-1].dtypes[1], resized(partition, transform)
        return tiled

    def _stages(self, fields: int) -> list[FftStage]:
        """Only the first stage pulls. Each pushes to the next one's blocks, and the last to the target's."""
        if fields not in self._by_batch:
            if len(self._by_batch) == _KEPT_BATCHES:
                del self._by_batch[next(iter(self._by_batch))]
            stops = [self._source, *(leg.before for leg in self._legs[1:]), self.target]
            stages: list[FftStage] = []
            for leg, tiled, ends in zip(self._legs, self._tiled, itertools.pairwise(stops), strict=True):
                stages.append(
                    FftStage(self._engine, leg, tiled, ends, fields, self._tuning, stages[-1] if stages else None)
                )
            self._by_batch[fields] = stages
        return self._by_batch[fields]

    def run(self, data: np.ndarray, result: np.ndarray, fields: int, *, inverse: bool, overwrite: bool) -> None:
        """Transform a batch of blocks into ``result``. Both are contiguous, and lie apart."""
        stages = self._stages(fields)[::-1] if inverse else self._stages(fields)
        end = 0 if inverse else 1
        source, spare = data, 0
        for n, stage in enumerate(stages):
            if all(later.works_in_place for later in stages[n + 1 :]):
                target = result
            elif stage.works_in_place and (overwrite or source is not data):
                target = source
            else:
                target = self._spare_array(spare, stage.shapes[end], stage.dtypes[end])
                spare = 1 - spare
            stage.run(source, target, inverse=inverse)
            source = target

    def _spare_array(self, which: int, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
        nbytes = math.prod(shape) * dtype.itemsize
        if len(self._spare[which]) < nbytes:
            self._spare[which] = self._engine.zeros([nbytes], np.uint8, untouched=True)
        return self._spare[which][:nbytes].view(dtype)
