"""What each of mpi4py's methods posts and awaits. The table at the end gives each a function for before, and for after.

Those functions get the method's arguments by name, as ``given``. They may put a status there, where there is none.
"""

from __future__ import annotations

import dataclasses
import re
import zlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from mpi4py import MPI

from .communicators import known, meet_once, next_origin, origins
from .recorder import Recorder
from .records import Call, Operation, is_poll
from .sizes import IN_BLOCKS, add_block, block_bytes, message_bytes, whole_buffer

Arguments = dict[str, Any]

_COLLECTIVE = (
    r"i?(barrier|bcast|scatter|(?:neighbor_)?(?:allgather|alltoall)|gather|reduce|allreduce|reduce_scatter|scan|exscan)"
    r"(v|w|_block|)(?:_init)?"
)


class TracedMethod:
    """One of mpi4py's methods. Its name says what it does."""

    def __init__(self, recorder: Recorder, cls: type, name: str, before: Step, after: Step) -> None:
        self.recorder, self.cls, self.name, self.before, self.after = recorder, cls, name, before, after
        word = name.lower()
        self.pickles = name == word
        self.persistent = word.endswith("_init")
        self.polls = is_poll(name)
        self.blocks = not (word.startswith("i") or self.persistent or issubclass(cls, MPI.Request))
        """Whether it awaits what it posts, and so has no request."""
        self.receiving = "probe" if word in ("probe", "iprobe") and cls is not MPI.Message else "receive"
        """A matched probe takes its message, and so counts as the receive."""
        self.completing = re.sub("get_status_?", "test", word)
        """``Get_status`` is a ``Test`` that leaves the request to be freed."""
        parts = re.fullmatch(_COLLECTIVE, word)
        self.collective = parts[1] if parts else "derive"
        self.vector = bool(parts and parts[2] in ("v", "w"))


Step = Callable[..., None] | None


# Posting.


def _message(method: TracedMethod, call: Call, given: Arguments) -> None:
    """A send, a receive, both, or a probe."""
    comm = known(given["comm"] if "comm" in given else given["self"])
    operations: tuple[Operation, ...] = ()
    if "dest" in given and given["dest"] != MPI.PROC_NULL:
        nbytes = 0 if method.pickles else message_bytes(given["buf"] if "buf" in given else given["sendbuf"])
        tag = int(given["tag"] if "tag" in given else given["sendtag"])
        operations = (Operation("send", comm, comm.peers[given["dest"]], tag, nbytes),)
    if "source" in given and given["source"] != MPI.PROC_NULL:
        peer = None if given["source"] == MPI.ANY_SOURCE else comm.peers[given["source"]]
        tag = int(given["tag"] if "tag" in given else given["recvtag"])
        operations += (Operation(method.receiving, comm, peer, None if tag == MPI.ANY_TAG else tag),)
        if peer is None and given.get("status", False) is None:
            given["status"] = MPI.Status()
    call.posts, call.awaits = operations, operations if method.blocks else ()


def _collective(method: TracedMethod, call: Call, given: Arguments) -> None:
    comm, kind, root = known(given["self"]), method.collective, given.get("root")
    receivers = comm.peers
    if kind.startswith("neighbor"):
        comm.neighbours = comm.neighbours or tuple(n if n < 0 else comm.peers[n] for n in given["self"].outedges)
        receivers = comm.neighbours
    peer = None if root is None or comm.rank == MPI.ROOT else comm.peers[root]
    operation = Operation(kind, comm, peer, comm.collectives, 0, [] if kind in IN_BLOCKS else ())
    message = given.get("sendbuf", given.get("buf"))
    in_place = message is MPI.IN_PLACE or (message is None and comm.rank != MPI.ROOT)
    if in_place:
        message = given.get("recvbuf")
    if message is None or (kind in ("bcast", "scatter") and root != comm.rank):
        pass  # it hands over nothing, or an object that is yet to be pickled
    elif kind in IN_BLOCKS:
        for nbytes in block_bytes(message, len(receivers), vector=method.vector):
            add_block(operation, nbytes)
    elif in_place and kind.endswith("gather"):
        operation.nbytes = block_bytes(message, len(receivers), vector=method.vector)[comm.rank]
    else:
        operation.nbytes = message_bytes(message)
    call.posts = (operation,)
    call.awaits = call.posts if method.blocks else ()
    if method.pickles and kind in ("reduce", "allreduce", "scan", "exscan"):
        meet_once(given["self"])


def _posted(method: TracedMethod, call: Call, given: Arguments, result: Any) -> None:
    """A call has awaited what it posted, or has probed in vain, or has returned a request."""
    if method.polls:
        call.posts, call.missed = (call.posts, ()) if result else ((), call.posts)
        call.awaits = call.posts
    elif not method.blocks:
        ticket = method.recorder.issue(result, call.place)
        if method.recorder.synchronous and "buf" in given and "source" not in given and "dest" in given and call.posts:
            ticket.watched = whole_buffer(given["buf"], call.posts[0].nbytes)
        if method.persistent:
            ticket.pattern, call.posts = call.posts, ()
        else:
            method.recorder.launch(ticket, call.posts)
    if call.awaits and given.get("status") is not None:
        _settle(call.awaits[-1], given["status"])


def _settle(operation: Operation, status: MPI.Status) -> None:
    """Fill in what only its status tells of a receive."""
    if operation.kind == "receive" and status.Is_cancelled():
        operation.kind = "cancelled"
    elif operation.peer is None and operation.kind in ("receive", "probe") and status.source >= 0:
        operation.peer, operation.tag = operation.comm.peers[status.source], status.tag


# Making communicators.


def _derived(method: TracedMethod, call: Call, given: Arguments, result: Any) -> None:
    """All ranks of a communicator have made new ones from it."""
    parent = call.posts[0].comm
    if not method.blocks:
        copy, request = result
        origins[copy.handle] = next_origin(parent, parent.members)
        _posted(method, call, given, request)
    elif result:  # the two sides of a new intercommunicator have only the world in common
        known(result, known(MPI.COMM_WORLD) if method.name == "Create_intercomm" else parent)


def _grouped(method: TracedMethod, call: Call, given: Arguments, result: Any) -> None:
    """Only its members have made a new communicator. So that counts as its own first collective."""
    if result:
        tag = given["tag"] if "tag" in given else zlib.crc32(str(given["stringtag"]).encode())
        comm = known(result, known(given.get("self", MPI.COMM_WORLD)), int(tag))
        call.posts = call.awaits = (Operation("derive", comm, None, 0),)


# Requests.


def _requests(given: Arguments) -> Sequence[MPI.Request]:
    requests = given["requests"] if "requests" in given else (given["self"],)
    if not hasattr(requests, "__getitem__"):
        raise TypeError("an iterator must not be used up before mpi4py refuses it")
    return requests


def _started(method: TracedMethod, call: Call, given: Arguments, result: Any) -> None:
    posts: list[Operation] = []
    for ticket in filter(None, map(method.recorder.ticket_of, _requests(given))):
        ticket.place = call.place
        method.recorder.launch(ticket, [dataclasses.replace(operation) for operation in ticket.pattern or ()])
        posts += ticket.operations
    call.posts = posts


def _freeing(method: TracedMethod, call: Call, given: Arguments) -> None:
    """A request that is freed needs no wait."""
    if ticket := method.recorder.ticket_of(given["self"]):
        ticket.operations, ticket.pattern, ticket.watched = (), None, None


def _awaiting(method: TracedMethod, call: Call, given: Arguments) -> None:
    """``Wait``, ``Test`` or ``Get_status``, of one request or of any, all or some of a list."""
    tickets = given["tickets"] = []
    operations: list[Operation] = []
    all_traced = True
    for request in _requests(given):
        tickets.append(ticket := method.recorder.ticket_of(request))
        if ticket:
            operations += ticket.operations
        elif request:
            all_traced = False
    awaited = operations if all_traced else ()  # or else nothing is known of what it waits for
    call.awaits, call.missed = ((), awaited) if method.polls else (awaited, ())
    if given.get("status", False) is None:
        given["status"] = MPI.Status()
    elif given.get("statuses", False) is None:
        given["statuses"] = []  # mpi4py fills it


def _awaited(method: TracedMethod, call: Call, given: Arguments, result: Any) -> None:
    tickets, statuses = given["tickets"], given.get("statuses") or [given.get("status")]
    completed: list[Operation] = []
    for n, index in enumerate(_completed(method.completing, result, len(tickets))):
        if tickets[index] and (operations := method.recorder.redeem(tickets[index])):
            if n < len(statuses) and statuses[n] is not None:
                _settle(operations[-1], statuses[n])
            completed += operations
    call.awaits = completed
    if completed:
        call.missed = ()


def _completed(word: str, result: Any, requests: int) -> Sequence[int]:
    """The indexes of the requests that a call has completed, in the order of its statuses."""
    if word in ("wait", "waitall"):
        return range(requests)
    answer = result[0] if isinstance(result, tuple) else result  # the flag, index or indexes come first
    if word in ("waitany", "testany"):
        return () if answer == MPI.UNDEFINED else (answer,)
    if word in ("waitsome", "testsome"):
        return answer or ()
    return range(requests if answer and word in ("test", "testall") else 0)


_COMMS = MPI.Comm, MPI.Intracomm, MPI.Topocomm, MPI.Cartcomm, MPI.Intercomm
_TABLE: list[tuple[Sequence[type], str, Step, Step]] = [
    # The classes, and the names of their methods in lower case; before the call, and after it.
    (_COMMS, r"i?([bsr]?send|recv|sendrecv|sendrecv_replace|m?probe)(_init)?", _message, _posted),
    (_COMMS, _COLLECTIVE, _collective, _posted),
    (_COMMS, r"clone|i?dup(_with_info)?|split(_type)?|sub|merge", _collective, _derived),
    (_COMMS, r"create(_cart|_graph|_dist_graph\w*|_intercomm)?", _collective, _derived),
    (_COMMS, r"create(_from)?_groups?", None, _grouped),
    ([MPI.Message], r"i?probe", _message, _posted),
    ([MPI.Message], r"i?recv", None, None),
    ([MPI.Request], r"(wait|test|get_status)_?(any|all|some|)", _awaiting, _awaited),
    ([MPI.Request], r"free", _freeing, None),
    ([MPI.Prequest], r"start(all)?", None, _started),
]


def traced_methods(recorder: Recorder) -> Iterator[TracedMethod]:
    for classes, names, before, after in _TABLE:
        for cls in classes:
            matching = [name for name in vars(cls) if re.fullmatch(names, name.lower())]
            yield from (TracedMethod(recorder, cls, name, before, after) for name in matching)
