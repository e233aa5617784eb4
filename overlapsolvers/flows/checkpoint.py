"""A checkpoint is a folder of ``.npy`` arrays, and a manifest that names them.

Each save writes its arrays under new names, and then replaces the manifest in one step. So wherever a save is cut
short, the manifest names a whole set.
"""

from __future__ import annotations

import contextlib
import json
import re
import secrets
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ..layout.layout import Layout
from ..runtime.calls import Calls
from ..runtime.files import write_text

FORMAT, VERSION = "overlapsolvers checkpoint", 1
MANIFEST = "manifest.json"

Arrays = Mapping[str, tuple[Layout, np.ndarray]]
"""By name: how an array is distributed, and this rank's block of it."""

_MOST_BYTES = 2**24
_ARRAY_FILE = re.compile(r"[a-z0-9_]+\.[0-9a-f]{8}\.npy")
_SCRATCH_FILE = re.compile(r"\..+\.[0-9a-f]{8}\.part(\..*)?")


def save(call: Calls, name: str, folder: Path, contents: Mapping[str, Any], arrays: Arrays) -> None:
    """``contents`` goes into the manifest."""
    mark = call.on_root(name, lambda: _prepare(folder))
    files = {key: f"{key}.{mark}.npy" for key in arrays}
    try:
        entries = {}
        for key, (layout, block) in arrays.items():
            layout.save(folder / files[key], block)
            entries[key] = {"file": files[key], "checksum": _checksum(call, block)}
        text = json.dumps({"format": FORMAT, "version": VERSION, **contents, "arrays": entries}, indent=1)
        call.on_root(name, lambda: write_text(folder / MANIFEST, text + "\n"))
    except OSError:
        call.on_root(name, lambda: _remove(folder, lambda file: file in files.values()))
        raise
    call.on_root(name, lambda: _remove(folder, lambda file: _is_ours(file) and file not in files.values()))


def read_manifest(folder: Path, flow: str) -> dict[str, Any]:
    """The checked manifest, with the ``bytes`` that its arrays hold. Not collective."""
    path = folder / MANIFEST
    if not path.is_file():
        near = (*folder.glob(f"checkpoint*/{MANIFEST}"), *folder.parent.glob(f"checkpoint*/{MANIFEST}"))
        hint = f": did you mean {min(near).parent}?" if near else ""
        raise FileNotFoundError(f"{folder} is not a checkpoint, which is a folder that holds {MANIFEST}{hint}")
    if path.stat().st_size > _MOST_BYTES:
        raise ValueError(f"{path} is not a checkpoint's manifest: it is over {_MOST_BYTES} bytes")
    try:
        manifest = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path} is damaged or truncated: it is not JSON ({error})") from None
    if not isinstance(manifest, dict) or manifest.get("format") != FORMAT:
        raise ValueError(f'{path} is not a checkpoint\'s manifest: its "format" is not "{FORMAT}"')
    if manifest.get("version") != VERSION:
        raise ValueError(
            f"{path} has format version {manifest.get('version')!r}, and this release reads version {VERSION}: "
            "upgrade overlapsolvers"
        )
    if manifest.get("flow") != flow:
        raise ValueError(f"{folder} holds a {manifest.get('flow')}, not a {flow}")
    for key in ("options", "state", "arrays"):
        if not isinstance(manifest.get(key), dict):
            raise ValueError(f'{path} is damaged: it has no "{key}"')
    manifest["bytes"] = 0
    for key, entry in manifest["arrays"].items():
        if not (isinstance(entry, dict) and _ARRAY_FILE.fullmatch(str(entry.get("file"))) and "checksum" in entry):
            raise ValueError(f'{path} is damaged: it names no file and checksum for the array "{key}"')
        if not (folder / entry["file"]).is_file():
            raise FileNotFoundError(f"{folder} is damaged: {entry['file']} is missing")
        manifest["bytes"] += (folder / entry["file"]).stat().st_size
    return manifest


def fill(call: Calls, name: str, folder: Path, manifest: Mapping[str, Any], arrays: Arrays) -> None:
    """Read the arrays of a checkpoint into these."""
    for key, (layout, block) in arrays.items():
        if (entry := manifest["arrays"].get(key)) is None:
            raise call.agreed(ValueError(f'{name}: {folder / MANIFEST} is damaged: it names no array "{key}"'))
        stored = layout.load(folder / entry["file"])
        if stored.dtype != block.dtype or _checksum(call, stored) != entry["checksum"]:
            raise call.agreed(ValueError(f"{name}: {folder / entry['file']} is damaged: its checksum is wrong"))
        block[...] = stored


def _checksum(call: Calls, block: np.ndarray) -> str:
    """The sum of the 64-bit words, which does not depend on how they are distributed."""
    return f"{call.comm.allreduce(int(block.view(np.uint64).sum())) % 2**64:016x}"


def _is_ours(file: str) -> bool:
    return bool(_ARRAY_FILE.fullmatch(file) or _SCRATCH_FILE.fullmatch(file))


def _prepare(folder: Path) -> str:
    """Make the folder, and return a mark for this save's files."""
    if folder.exists() and not folder.is_dir():
        raise FileExistsError(f"{folder} is a file, and a checkpoint is a folder: choose another name")
    folder.mkdir(parents=True, exist_ok=True)
    if (folder / MANIFEST).exists():
        with open(folder / MANIFEST, "rb") as file:
            if FORMAT.encode() not in file.read(4096):
                raise FileExistsError(f"{folder} holds a {MANIFEST} that is not a checkpoint's: choose another folder")
    elif any(_ARRAY_FILE.fullmatch(path.name) is None and path.name[0] != "." for path in folder.iterdir()):
        raise FileExistsError(f"{folder} holds other files: give a checkpoint a folder of its own")
    return secrets.token_hex(4)


def _remove(folder: Path, unwanted: Any) -> None:
    for path in folder.iterdir():
        if unwanted(path.name):
            with contextlib.suppress(OSError):
                path.unlink()
