"""Snapshots: one ``.npy`` file for each field, and an XDMF file through which ParaView reads them in place."""

from __future__ import annotations

import math
import os
import re
import sys
import zlib
from collections.abc import Iterable, Sequence
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, indent, tostring

import numpy as np

from ..layout.layout import Layout
from ..runtime.calls import Calls
from ..runtime.files import scratch_name, write_text


def save(
    call: Calls,
    name: str,
    path: Path,
    layout: Layout,
    time: float,
    points: Sequence[np.ndarray],
    fields: Iterable[tuple[str, np.ndarray]],
) -> None:
    """``points`` holds the whole z, y and x axes. The XDMF file is written last, so it never names a stale field."""

    def begin() -> None:
        scratch_name(path)
        path.unlink(missing_ok=True)

    call.on_root(name, begin)
    stem = re.sub(r"[^\w.+-]", "_", path.stem, flags=re.ASCII)  # all that XDMF's readers are sure to take
    if f"{stem}.xmf" != path.name:
        stem += f"-{zlib.crc32(os.fsencode(path.name)):08x}"
    files = {}
    for field, block in fields:
        files[field] = path.with_name(f"{stem}-{field}.npy")
        layout.save(files[field], block)
    call.on_root(name, lambda: write_text(path, _document(layout.shape, time, points, files)))


def _document(shape: tuple[int, ...], time: float, points: Sequence[np.ndarray], files: dict[str, Path]) -> str:
    extents, doubles = " ".join(map(str, shape)), {"NumberType": "Float", "Precision": "8"}
    root = Element("Xdmf", Version="2.0")
    grid = SubElement(SubElement(root, "Domain"), "Grid", Name="flow", GridType="Uniform")
    SubElement(grid, "Time", Value=repr(time))
    SubElement(grid, "Topology", TopologyType="3DRectMesh", Dimensions=extents)
    geometry = SubElement(grid, "Geometry", GeometryType="VXVYVZ")
    for axis in reversed(points):
        item = SubElement(geometry, "DataItem", doubles, Format="XML", Dimensions=str(len(axis)))
        item.text = " ".join(map(repr, axis.tolist()))
    for field, file in files.items():
        attribute = SubElement(grid, "Attribute", Name=field, AttributeType="Scalar", Center="Node")
        header = file.stat().st_size - 8 * math.prod(shape)
        options = {"Format": "Binary", "Dimensions": extents, "Endian": sys.byteorder.title(), "Seek": str(header)}
        SubElement(attribute, "DataItem", doubles | options).text = file.name
    indent(root)
    return '<?xml version="1.0" encoding="utf-8"?>\n' + tostring(root, "unicode") + "\n"
