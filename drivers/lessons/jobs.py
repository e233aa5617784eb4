"""Running a command for a cell, and passing on what it prints."""

from __future__ import annotations

import codecs
import os
import tempfile
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ..common.launching import Job

MOST_BYTES = 200_000
"""Of output. Much more than this would freeze a browser."""


class Ending(NamedTuple):
    status: int | None
    """None if the command had to be stopped."""
    printed: str
    errors: str
    """Its standard error."""
    too_much: bool
    """Whether it wrote more than `MOST_BYTES`."""


def execute(words: Sequence[str], environment: Mapping[str, str], seconds: float) -> Ending:
    """Run a command in the current folder for at most so long, and pass on its standard output as it comes."""
    decoder = codecs.getincrementaldecoder("utf-8")("replace")
    printed, bytes_read = "", 0
    with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:

        def pass_on() -> None:
            nonlocal printed, bytes_read
            new = os.pread(output.fileno(), MOST_BYTES - bytes_read, bytes_read)
            bytes_read += len(new)
            printed += (text := decoder.decode(new))
            print(text, end="", flush=True)

        def too_much() -> bool:
            return any(os.fstat(file.fileno()).st_size > MOST_BYTES for file in (output, errors))

        with Job(words, seconds, output=output, errors=errors, environment=environment) as job:
            while job.runs_on() and not too_much():
                pass_on()
            pass_on()
            # What a launcher says as it is stopped would only hide the cause, so this is read first.
            complaints = os.pread(errors.fileno(), MOST_BYTES, 0).decode(errors="replace")
            return Ending(job.status, printed, complaints, too_much())
