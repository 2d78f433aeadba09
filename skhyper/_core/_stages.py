"""A stage is what a fitted step does to one block of pixels."""

import copy
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ._checks import warn
from ._kernel import read_only
from ._memory import scratch
from ._spectra import Spectra
from ._types import Array, Floats, Ints

if TYPE_CHECKING:
    from ._affine import Affine


class Block:
    """The pixels `start` to `stop` of an input.

    Attributes
    ----------
    y : ndarray or None
        The pixels' part of the `y` given to `reduce_blocks`.
    """

    def __init__(
        self,
        spectra: Spectra,
        start: int,
        stop: int,
        y: Any = None,
        repairs: Counter[str] | None = None,
    ) -> None:
        self.spectra = spectra
        self.start = start
        self.stop = stop
        self.y = y
        self.repairs: Counter[str] = Counter() if repairs is None else repairs
        self._values: Floats | None = None

    @property
    def values(self) -> Floats:
        """The ``(n, n_bands)`` pixels, missing ones too: read-only, contiguous floats."""
        if self._values is None:
            self._values = self.spectra.read(self.start, self.stop)
        return self._values

    @property
    def is_read(self) -> bool:
        """Whether `values` are at hand, and not still in the input."""
        return self._values is not None

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of `values`."""
        return self.spectra.dtype if self._values is None else self._values.dtype

    def holding(self, values: Array) -> "Block":
        """Return the block of the same pixels with other values."""
        block = Block(self.spectra, self.start, self.stop, self.y, self.repairs)
        block._values = read_only(values)
        return block

    def repaired(self, message: str, count: Any) -> None:
        """Count repairs toward one warning a call; ``{count}`` in `message` becomes the total."""
        if count:
            self.repairs[message] += int(count)

    def position(self, name: str) -> Array | None:
        """Return each pixel's ``"row"`` or ``"col"``; None for a table without them."""
        return self.spectra.position(name, np.arange(self.start, self.stop))

    def index(self, first: int = 0) -> slice | Ints:
        """Return the pixels' flat positions in their image, counted from the pixel `first`."""
        picked = self.spectra.picked
        if picked is None:
            return slice(self.start - first, self.stop - first)
        return picked[self.start : self.stop] - first


def warn_of_repairs(repairs: Counter[str]) -> None:
    """Give one warning for each kind of repair."""
    for message, count in repairs.items():
        warn(message.replace("{count}", str(count)))


class Stage:
    """The work of a fitted step on one block of pixels.

    A subclass sets `n_outputs` and writes ``__call__(block, out)``, which fills `out` from
    ``block.values``, with NaN for a missing pixel. Stages are picklable and never change.

    Attributes
    ----------
    n_outputs : int or None
        The length of each pixel's output; None for one bare value a pixel.
    dtype : numpy.dtype or None
        The type of the output; None for that of the block.
    thread_safe : bool
        Whether several blocks may pass at once.
    min_pixels : int
        The smallest block that is worth a call.
    bandwise : bool
        Whether NaN stays in its band, and does not take the whole pixel.
    """

    n_outputs: int | None = None
    dtype: np.dtype[Any] | None = None
    thread_safe: bool = True
    min_pixels: int = 1
    bandwise: bool = False
    leaves_gaps: bool = False  # True where a valid pixel may get NaN in only some outputs
    missing: Any = np.nan  # the output for a missing pixel
    n_inputs: int | None = None  # how many of the input's bands it reads, where not all
    reads_block: bool = True  # False where the output was computed beforehand
    is_spatial: bool = False
    reach: int | None = 0

    def __call__(self, block: Block, out: Array) -> None:
        """Fill `out` from ``block.values``."""
        raise NotImplementedError

    def output(self, block: Block) -> Array:
        """Return the output for a block, in memory that is reused once it is let go."""
        out = scratch((block.stop - block.start, *self.pixel_shape), self.output_dtype(block.dtype))
        self(block, out)
        return out

    def check(self, spectra: Spectra) -> None:
        """Refuse an input before the work starts."""

    def absorb(self, after: "Affine") -> "list[Stage] | None":
        """Return cheaper stages that equal this one followed by `after`, if there are any."""
        return None

    @property
    def width(self) -> int:
        """The most values a pixel that the stage holds at once."""
        return self.n_outputs or 1

    @property
    def pixel_shape(self) -> tuple[int, ...]:
        """The shape of one pixel's output."""
        return () if self.n_outputs is None else (self.n_outputs,)

    def output_dtype(self, dtype: np.dtype[Any]) -> np.dtype[Any]:
        """Return the type of the output for blocks of `dtype`."""
        return dtype if self.dtype is None else self.dtype

    def bare(self) -> "Stage":
        """Return this stage, whose vectors have length one, with bare values for an output."""
        return Chain([self, _Bare()])

    def softmax(self) -> "Stage":
        """Return this stage with its log scores turned into probabilities."""
        return Chain([self, _Softmax(self.n_outputs)])

    def in_float64(self) -> "Stage":
        """Return this stage with float64 inside, for a small signal on a large offset."""
        return _InFloat64(self)

    def quiet(self) -> "Stage":
        """Return this stage without the warnings of what it repairs."""
        return _Quiet(self)

    def beside(self, *others: "Stage") -> "Stage":
        """Return the stage that puts this one's output and the others' side by side."""
        return _Beside([self, *others])


class Chain(Stage):
    """Stages in a row; a block passes through all of them while it is in cache."""

    def __init__(self, stages: Sequence[Stage]) -> None:
        self.stages: list[Stage] = []
        for stage in stages:
            for part in stage.stages if isinstance(stage, Chain) else [stage]:
                self.stages = [*self.stages, part] if part.reads_block else [part]
        first, parts = self.stages[0], self.stages
        self.n_outputs, self.missing = parts[-1].n_outputs, parts[-1].missing
        self.n_inputs, self.reads_block = first.n_inputs, first.reads_block
        self.thread_safe = all(stage.thread_safe for stage in parts)
        self.min_pixels = max(stage.min_pixels for stage in parts)
        self.bandwise = all(stage.bandwise for stage in parts)
        self.is_spatial = any(stage.is_spatial for stage in parts)
        reaches = [stage.reach for stage in parts]
        self.reach = None if None in reaches else sum(filter(None, reaches))

    def __call__(self, block: Block, out: Array) -> None:
        for stage in self.stages[:-1]:
            block = block.holding(stage.output(block))
        self.stages[-1](block, out)

    def check(self, spectra: Spectra) -> None:
        for stage in self.stages:
            stage.check(spectra)

    @property
    def width(self) -> int:
        return max(stage.width for stage in self.stages)

    def output_dtype(self, dtype: np.dtype[Any]) -> np.dtype[Any]:
        for stage in self.stages:
            dtype = stage.output_dtype(dtype)
        return dtype


class _Bare(Stage):
    def __call__(self, block: Block, out: Array) -> None:
        out[:] = block.values[:, 0]


class _Softmax(Stage):
    def __init__(self, n_classes: int | None) -> None:
        self.n_outputs = n_classes

    def __call__(self, block: Block, out: Array) -> None:
        np.subtract(block.values, block.values.max(axis=1, keepdims=True), out=out)
        np.exp(out, out=out)
        out /= out.sum(axis=1, keepdims=True)


class _Around(Stage):
    """A stage that runs others within it, and takes on their needs."""

    def __init__(self, parts: list[Stage]) -> None:
        self.parts = parts
        self.thread_safe = all(part.thread_safe for part in parts)
        self.min_pixels = max(part.min_pixels for part in parts)

    def check(self, spectra: Spectra) -> None:
        for part in self.parts:
            part.check(spectra)

    @property
    def width(self) -> int:
        return max(super().width, *(part.width for part in self.parts))


class _InFloat64(_Around):
    def __init__(self, stage: Stage) -> None:
        super().__init__([stage])
        self.n_outputs = stage.n_outputs

    def __call__(self, block: Block, out: Array) -> None:
        wide = scratch(block.values.shape, np.dtype(np.float64))
        wide[:] = block.values
        out[:] = self.parts[0].output(block.holding(wide))


class _Quiet(_Around):
    def __init__(self, stage: Stage) -> None:
        super().__init__([stage])
        self.n_outputs, self.n_inputs = stage.n_outputs, stage.n_inputs

    def __call__(self, block: Block, out: Array) -> None:
        block = copy.copy(block)
        block.repairs = Counter()
        self.parts[0](block, out)


class _Beside(_Around):
    def __init__(self, parts: list[Stage]) -> None:
        super().__init__(parts)
        self.edges = np.cumsum([0, *(part.n_outputs or 1 for part in parts)]).tolist()
        self.n_outputs = self.edges[-1]
        self.is_spatial = any(part.is_spatial for part in parts)
        reaches = [part.reach for part in parts]
        self.reach = None if None in reaches else max(filter(None, reaches), default=0)

    def __call__(self, block: Block, out: Array) -> None:
        for part, start, stop in zip(self.parts, self.edges, self.edges[1:], strict=False):
            out[:, start:stop] = part.output(block).reshape(len(out), -1)
