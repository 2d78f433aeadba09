"""The few planes that stand for a frame's many bands when its motion is estimated."""

import numpy as np
from numpy.typing import ArrayLike

from skhyper._core import Bands, Floats, Ints, Moments, imaging, kernel, run_parallel, valid_pixels
from skhyper._core.imaging import Planes, f32

from ._planes import mixed, tasks

N_COMPONENTS = 6  # `_project` holds one sum for each
N_CANDIDATES = 12  # components of the reference, which stand for it from then on
N_DIFFERENCES = 2000  # a frame adds only a few directions, and takes a third as many
ABSURD = 1e8  # this many times the texture is no measurement, and its square would overflow


@kernel
def _project(pixels: Floats, weights: Floats, origin: Floats, out: Planes) -> None:
    """Fill `out` with ``weights @ (pixels - origin).T``, in half the time of BLAS or `Affine`."""
    for i in range(len(pixels)):
        s0 = s1 = s2 = s3 = s4 = s5 = pixels.dtype.type(0)
        for b in range(pixels.shape[1]):
            x = pixels[i, b] - origin[b]
            s0, s1, s2 = s0 + x * weights[0, b], s1 + x * weights[1, b], s2 + x * weights[2, b]
            s3, s4, s5 = s3 + x * weights[3, b], s4 + x * weights[4, b], s5 + x * weights[5, b]
        for k, total in enumerate((s0, s1, s2, s3, s4, s5)):
            out[k, i] = total if abs(total) < ABSURD else np.nan


def mean_spectrum(frame: Floats) -> Floats:
    """Return the float64 mean of the valid pixels; NaN if there is none."""
    moments = Moments.of_table(frame.reshape(-1, frame.shape[-1]), scatter=False)
    return moments.mean if moments.count else np.full(frame.shape[-1], np.nan)


def differences(frame: Floats, pairs: Ints) -> Floats:
    """Return the differences within pairs (2, n) of pixels; 0 where one is missing."""
    sample, others = (frame.reshape(-1, frame.shape[2]).take(part, axis=0) for part in pairs)
    with np.errstate(invalid="ignore", over="ignore"):
        sample -= others
    sample[~valid_pixels(sample)] = 0
    return np.asarray(sample)


class SpectralFeatures:
    """The leading noise-adjusted components of the differences between nearby pixels.

    They are those of the reference and a frame together: a constituent that the reference lacks
    must be seen to be told from motion.
    """

    def __init__(self, reference: Floats) -> None:
        self.origin = mean_spectrum(reference)
        shape, valid = reference.shape[:2], np.flatnonzero(valid_pixels(reference))
        rng = np.random.default_rng(0)
        picked = rng.choice(valid, N_DIFFERENCES)
        nearby = np.unravel_index(picked, shape) + rng.integers(-3, 4, (2, N_DIFFERENCES))
        self.pairs = np.stack([picked, np.ravel_multi_index(nearby, shape, mode="clip")])
        sample = differences(reference, self.pairs).astype(float)
        if not sample.any():  # the sample has missed a small object
            sample = reference.reshape(-1, len(self.origin))[valid] - self.origin
        scatter = sample.T @ sample / len(sample)
        spread = np.sqrt(np.diag(scatter))
        scale = np.divide(1, spread, out=np.zeros_like(spread), where=spread > 0)
        # A band's noise is what the others cannot predict; the ridge serves copied bands.
        correlation = scatter * scale * scale[:, None] + 1e-3 * np.eye(len(scale))
        self.scale = scale * np.sqrt(np.diag(np.linalg.inv(correlation)))
        self.scatter = scatter * self.scale * self.scale[:, None]
        self.candidates = np.linalg.eigh(self.scatter)[1][:, -N_CANDIDATES:]
        halves = np.array_split(self.candidates, 2, axis=1)
        self.planes = np.concatenate([self.project(reference, half) for half in halves])

    def project(self, frame: Floats, components: Floats) -> Planes:
        """Return a plane for each column of `components`, of which there are up to six."""
        n_bands, n = components.shape
        weights = np.zeros((N_COMPONENTS, n_bands), frame.dtype)
        weights[:n] = components.T * self.scale
        pixels = imaging.read_only(frame).reshape(-1, n_bands)
        origin = self.origin.astype(frame.dtype)
        out = np.empty((N_COMPONENTS, len(pixels)), f32)
        run_parallel(lambda k: _project(pixels[k], weights, origin, out[:, k]), tasks(pixels))
        return out[:n].reshape(n, *frame.shape[:2])

    def components(self, frame: Floats) -> Floats:
        """Return the components as columns, by subspace iteration from the reference's own."""
        sample = differences(frame, self.pairs[:, : N_DIFFERENCES // 3])
        with np.errstate(over="ignore"):
            sample *= self.scale.astype(frame.dtype)
        sample[np.abs(sample) > ABSURD] = 0
        product = self.candidates
        for count in range(2):
            basis = np.linalg.qr(product)[0] if count else product
            own = sample.T @ (sample @ basis.astype(frame.dtype))
            product = self.scatter @ basis + own / len(sample)
        variances, rotation = np.linalg.eigh(basis.T @ product)
        # Directions that hold only rounding error are not blown up to the size of the others.
        spread = np.sqrt(np.maximum(variances, 1e-4 * variances[-1]))
        n_components = N_COMPONENTS
        if len(self.scale) > N_COMPONENTS:
            # A component of noise holds the detector's stripes, which match best if nothing moves.
            noise = variances[::-1][min(len(self.scale) // 2, N_CANDIDATES - 1)]
            n_components = int(np.clip(np.count_nonzero(variances > 2 * noise), 1, N_COMPONENTS))
        return np.asarray((basis @ rotation / spread)[:, ::-1][:, :n_components])

    def __call__(self, frame: Floats) -> tuple[Planes, Planes]:
        """Return the planes of the reference and of the frame."""
        components = self.components(frame)
        reference = mixed((components.T @ self.candidates).astype(f32), self.planes)
        return without_stripes(reference, self.project(frame, components))


def without_stripes(first: Planes, second: Planes) -> tuple[Planes, Planes]:
    """Subtract from two images, in place, their column or row means where those are stripes.

    A detector's stripes stay in place, and change from one column to the next as nothing does that
    has passed the optics. They would hold the flow at zero.
    """
    for axis in (1, 2):
        share = np.full(first.shape[axis], 1 / first.shape[axis], f32)
        means = [share @ planes if axis == 1 else planes @ share for planes in (first, second)]
        if not np.isfinite(means).all():
            sums = [imaging.weighted(planes).sum(axis=axis) for planes in (first, second)]
            means = [part[:-1] / np.where(part[-1], part[-1], np.nan) for part in sums]
        a, b = steps = np.diff(means)
        steps[np.isnan(steps)] = 0
        in_place, sizes = (a * b).sum(axis=1), np.sqrt((a * a).sum(axis=1) * (b * b).sum(axis=1))
        next_door = (a[:, 1:] * b[:, :-1] + a[:, :-1] * b[:, 1:]).sum(axis=1) / 2
        for k in np.flatnonzero((in_place > sizes / 2) & (next_door < -in_place / 4)):
            for planes, mean in zip((first, second), means, strict=True):
                planes[k] -= np.expand_dims(mean[k], axis - 1)
    return first, second


def steadiest_bands(means: Floats, reference: Floats) -> Ints:
    """Return the three bands whose frame means vary least, or all where there is one frame."""
    bands = np.flatnonzero(np.ptp(reference[valid_pixels(reference)], axis=0) > 0)
    means = means[valid_pixels(means)]
    if len(means) < 2:
        return bands
    return np.sort(bands[np.argsort(means[:, bands].std(axis=0), kind="stable")[:3]])


def nearest_bands(wanted: ArrayLike, bands: Bands) -> Ints:
    """Return the good bands nearest to some wavelengths, or to indices where there are none."""
    axis, values = bands.axis, np.ravel(wanted)
    numeric = values.size and values.dtype.kind in "fiu"
    if not numeric or not ((values >= axis.min()) & (values <= axis.max())).all():
        kind = "band indices" if bands.wavelengths is None else "wavelengths"
        raise ValueError(
            f"gray_bands={wanted!r} is invalid; give {kind} from {axis.min():g} to {axis.max():g}."
        )
    return np.asarray(np.where(bands.good, np.abs(values[:, None] - axis), np.inf).argmin(axis=1))


class GrayFeatures:
    """The level-adjusted mean of a few bands, in units of the reference's standard deviation.

    The paper first corrects a frame by the EMSC of its mean spectrum (eq. 17). That changes the
    gray image by one gain and one offset, which eq. 18 undoes, so it is not computed.
    """

    def __init__(self, reference: Floats, bands: Ints) -> None:
        self.bands = bands
        gray, self.spread = self.centered(reference)
        self.unit = float(np.nanstd(gray)) or 1.0
        self.planes = (gray / self.unit).astype(f32)[None]

    def centered(self, frame: Floats) -> tuple[Floats, float]:
        """Return the gray image less its median, and its root-median-square deviation."""
        valid = valid_pixels(frame)
        gray = np.where(valid[..., None], frame[..., self.bands], np.nan).mean(-1, dtype=float)
        gray -= np.median(gray[valid])
        return gray, float(np.sqrt(np.median(gray[valid] ** 2)))

    def __call__(self, frame: Floats) -> tuple[Planes, Planes]:
        """Return the planes of the reference and of the frame."""
        gray, spread = self.centered(frame)
        gain = self.spread / spread if spread and self.spread else 1.0
        return self.planes, (gray * (gain / self.unit)).astype(f32)[None]
