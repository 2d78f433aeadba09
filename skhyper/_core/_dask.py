"""The block loops over Dask arrays: each chunk runs the ordinary loop on its own pixels.

The loops arrive as arguments, because their module imports this one.
"""

import math
import uuid
from collections.abc import Callable
from dataclasses import replace
from itertools import accumulate, product
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.array.overlap import ensure_minimum_chunksize, overlap

from ._spectra import Spectra
from ._stages import Stage
from ._threads import serial
from ._types import Array

_MERGED_AT_ONCE = 8


def _in_runs(data: Any) -> Any:
    """Rechunk, so that each chunk is one unbroken run of whole pixels and whole lines."""
    if any(0 in sizes for sizes in data.chunks):
        data = data.rechunk(tuple(tuple(filter(None, sizes)) for sizes in data.chunks))
    whole = dict.fromkeys(range(max(data.ndim - 2, 1), data.ndim), -1)
    if any(data.numblocks[axis] > 1 for axis in whole):
        data = data.rechunk(dict.fromkeys(range(min(whole)), "auto") | whole)
    if data.ndim == 4 and data.numblocks[1] > 1:
        data = data.rechunk({0: 1})
    return data


def _template(spectra: Spectra, start: int, stop: int) -> Spectra:
    """Describe one chunk without its values, so that a task carries little."""
    coords = {}
    for name in ("row", "col") if spectra.is_table else ():
        coord = spectra.coord(name)
        coords[name] = None if coord is None else coord[start:stop]
    return replace(spectra, data=None, source=None, offset=start, _coords=coords)


def _runs(data: Any) -> list[tuple[int, int]]:
    stops = list(accumulate(math.prod(shape) for shape in product(*data.chunks[:-1])))
    return list(zip([0, *stops], stops, strict=False))


def _constant(value: object) -> Any:
    """Put `value` into the graph once, unhashed, however many tasks use it."""
    return dask.delayed(value, name=f"skhyper-{uuid.uuid4().hex}", traverse=False)


def _map_task(chunk: Array, plan: Array, job: Any) -> Array:
    (loop, stage), (template, span, shape) = job, plan.item()
    with serial():  # Dask has a thread for each core already
        out: Array = loop(replace(template, data=chunk), stage, span)
    return out.reshape(*shape, -1)


def _with_halo(data: Any, reach: int | None) -> tuple[Any, Any, int]:
    """Return an image's chunks, the same with `reach` more lines to either side, and that reach."""
    rows = data.ndim - 3
    if reach is None or 2 * reach >= data.shape[rows]:
        data = _in_runs(data.rechunk({rows: -1}))
    else:
        data = data.rechunk({rows: ensure_minimum_chunksize(reach, data.chunks[rows])})
    if reach is None or data.numblocks[rows] == 1:
        return data, data, 0
    return data, overlap(data, {rows: reach}, "none"), reach


def map_lazily(spectra: Spectra, stage: Stage, loop: Callable[..., Array]) -> Any:
    """Return the lazy output of `stage`."""
    data = inputs = _in_runs(spectra.data)
    halo, n_cols = 0, spectra.shape[-1]
    if stage.is_spatial:
        data, inputs, halo = _with_halo(data, stage.reach)
    templates = np.empty(math.prod(data.numblocks), object)
    shapes = product(*data.chunks[:-1])
    for index, ((start, stop), shape) in enumerate(zip(_runs(data), shapes, strict=True)):
        above = min(halo, start // n_cols % spectra.shape[-2]) if halo else 0
        templates[index] = _template(spectra, start - above * n_cols, stop), (start, stop), shape
    per_chunk = da.from_array(templates.reshape(data.numblocks), chunks=1, name=False)
    dtype = stage.output_dtype(spectra.dtype)
    out = da.map_blocks(
        _map_task,
        inputs,
        per_chunk,
        _constant((loop, stage)),
        chunks=(*data.chunks[:-1], (stage.n_outputs or 1,)),
        meta=np.empty((0,) * data.ndim, dtype),
        name=f"skhyper-{uuid.uuid4().hex}",
    )
    return out[..., 0] if stage.n_outputs is None else out


def _line(chunk: Array, index: int) -> Array:
    line: Array = chunk[(index,) * (chunk.ndim - 2)][None].copy()
    return line


def _reduce_task(chunk: Array, line: Array | None, template: Spectra, y: Any, job: Any) -> Any:
    loop, function, merge, merged = job
    end = template.offset + math.prod(chunk.shape[:-1])
    with serial():
        if line is None:
            return loop(replace(template, data=chunk), function, merge, y, end)
        # Only the last line needs the next chunk's first; joining all of them would copy the chunk.
        last = end - line.shape[1]
        join = np.ma.concatenate if np.ma.isMaskedArray(chunk) else np.concatenate
        seam = replace(template, data=join([_line(chunk, -1), line]), offset=last)
        body = loop(replace(template, data=chunk), function, merge, y, last)
        tail = loop(seam, function, merge, None if y is None else y[last - end :], end)
        return merged(merge, body, tail)


def reduce_lazily(
    spectra: Spectra,
    function: Callable[..., Any],
    merge: Callable[..., Any],
    y: Any,
    next_line: bool,
    loop: Callable[..., Any],
    merged: Callable[..., Any],
) -> Any:
    """Reduce each chunk, merge the results in a tree, and compute that in one pass."""
    data = _in_runs(spectra.data)
    chunks = list(data.to_delayed().ravel())
    lines: list[Any] = [None] * len(chunks)
    if next_line:
        lines[:-1] = [dask.delayed(_line)(chunk, 0) for chunk in chunks[1:]]
    job = _constant((loop, function, merge, merged))
    parts = [
        dask.delayed(_reduce_task)(
            chunk,
            line,
            _constant(_template(spectra, start, stop)),
            None if y is None else _constant(y[start:stop]),
            job,
        )
        for chunk, line, (start, stop) in zip(chunks, lines, _runs(data), strict=True)
    ]
    while len(parts) > 1:
        parts = [
            dask.delayed(merged)(merge, *parts[first : first + _MERGED_AT_ONCE])
            for first in range(0, len(parts), _MERGED_AT_ONCE)
        ]
    return parts[0].compute()
