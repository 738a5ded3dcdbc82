"""The Gaussian fitted to a set of rows, and the Fréchet distance between two of them."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch

from histogauge.metrics.rows import pieces, read_finite
from histogauge.metrics.shards import Rows, spans
from histogauge.metrics.tensors import onednn_pays, row_products

# With fewer multiplications than this, float64 costs no time that anyone would notice.
_FLOAT64_WORK = 2**33
_VALUES_A_COPY = 2**19
_ROWS_A_PRODUCT = 2048
_STRIP = 256


def products(left: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
    """`left @ right.T` in either precision."""
    return row_products(left, right) if left.dtype == torch.float32 else left @ right.T


def squared_lengths(rows: torch.Tensor) -> torch.Tensor:
    return torch.linalg.vector_norm(rows, dim=1).double().square()


class Centred(NamedTuple):
    """Rows less a point among them, so that float32 keeps its digits far from the origin."""

    rows: torch.Tensor
    origin: torch.Tensor

    @classmethod
    def read(
        cls, features: Rows, positions: np.ndarray, device: torch.device, fits: int = 1
    ) -> "Centred":
        """`fits` is how many such sets the whole computation fits."""
        count, width = len(positions), features.shape[1]
        parts = pieces(count, width, _VALUES_A_COPY)
        spread = read_finite(features, positions[:: -(-count // 63)])
        cheap = fits * count * width**2 < _FLOAT64_WORK
        exact = spread.dtype == np.float64 or count <= width or cheap
        rows = np.empty((count, width), np.float64 if exact else np.float32)
        # Unlike a mean, a median leaves a constant feature at exactly 0.
        origin = np.median(spread.astype(rows.dtype), axis=0)
        for part in parts:
            np.subtract(read_finite(features, positions[part]), origin, out=rows[part])
        return cls(torch.from_numpy(rows).to(device), torch.tensor(origin, device=device).double())


@dataclass(frozen=True)
class Gaussian:
    """In float64. Exactly one of `scatter` and `deviations` is set.

    `scatter` sums the outer products of the deviations from the mean. With no more rows than
    dimensions the deviations themselves are smaller, and spare a singular factorisation.
    """

    count: int
    mean: torch.Tensor
    scatter: torch.Tensor | None = None
    deviations: torch.Tensor | None = None

    @classmethod
    def of(cls, centred: Centred) -> "Gaussian":
        rows, (count, width) = centred.rows, centred.rows.shape
        blocks = rows.split(_ROWS_A_PRODUCT)
        offset = torch.stack([block.sum(0) for block in blocks]).double().sum(0) / count
        if count <= width:
            return cls(count, centred.origin + offset, deviations=rows - offset)
        lower = _zeros(width, rows.device).addr_(offset, offset, alpha=-count)
        for block in blocks:
            # oneDNN is three times as fast on contiguous operands. Other libraries do not mind.
            columns = block.T.contiguous() if rows.is_cpu and onednn_pays() else block.T
            for strip in spans(width, _STRIP):
                lower[strip.start :, strip] += products(columns[strip.start :], columns[strip])
        for strip in spans(width, _STRIP):
            lower[strip, strip.stop :] = lower[strip.stop :, strip].T
        return cls(count, centred.origin + offset, scatter=lower)

    def merge(self, other: "Gaussian") -> "Gaussian":
        count, gap = self.count + other.count, other.mean - self.mean
        scatter = self._full_scatter() + other._full_scatter()
        scatter.addr_(gap, gap, alpha=self.count * other.count / count)
        return Gaussian(count, self.mean + gap * (other.count / count), scatter)

    def to(self, device: torch.device | str) -> "Gaussian":
        held = (self.scatter, self.deviations)
        moved = (None if each is None else each.to(device) for each in held)
        return Gaussian(self.count, self.mean.to(device), *moved)

    @cached_property
    def variance(self) -> float:
        """The trace of the covariance."""
        squares = self._factor.square() if self.scatter is None else self.scatter.diagonal()
        return float(squares.sum()) / (self.count - 1)

    def overlap(self, other: "Gaussian") -> float:
        """tr (Σ₁Σ₂)^½. This side's factor is kept, and serves every later comparison."""
        if other.scatter is None and (self.scatter is not None or other.count < self.count):
            return other.overlap(self)
        if other.scatter is None:
            crossed = self._factor @ other._factor.T
            inner = crossed @ crossed.T
        else:
            inner = _sandwich(self._factor, other.scatter)
        return float(root_sum(inner)) / ((self.count - 1) * (other.count - 1)) ** 0.5

    def distance(self, other: "Gaussian", overlap: float | None = None) -> float:
        overlap = self.overlap(other) if overlap is None else overlap
        apart = float((self.mean - other.mean).square().sum())
        return apart + max(0.0, self.variance + other.variance - 2 * overlap)

    @cached_property
    def _factor(self) -> torch.Tensor:
        return factor(self._full_scatter()) if self.deviations is None else self.deviations

    def _full_scatter(self) -> torch.Tensor:
        return self._factor.T @ self._factor if self.scatter is None else self.scatter


def factor(scatter: torch.Tensor) -> torch.Tensor:
    """F such that FᵀF is `scatter`, which may be singular, and may be a batch."""
    lower, failed = torch.linalg.cholesky_ex(scatter)
    if not failed.any():
        return lower.mT
    values, vectors = torch.linalg.eigh(scatter)
    return (vectors * _denoised(values).sqrt().unsqueeze(-2)).mT


def root_sum(symmetric: torch.Tensor) -> torch.Tensor:
    """The trace of the square root. Only the lower triangle is read."""
    return _denoised(torch.linalg.eigvalsh(symmetric)).sqrt().sum(-1)


def _denoised(ascending: torch.Tensor) -> torch.Tensor:
    """Zero the eigenvalues that are only rounding error, which a square root would magnify."""
    # No true eigenvalue is negative, so the lowest one shows how large the error is.
    noise = torch.maximum(-2 * ascending[..., :1], 2**-52 * ascending[..., -1:])
    return torch.where(ascending > noise, ascending, 0)


def _sandwich(outer: torch.Tensor, inner: torch.Tensor) -> torch.Tensor:
    """The lower triangle of `outer @ inner @ outer.T`, skipping a triangular factor's zeros."""
    result = _zeros(len(outer), outer.device)
    strips = spans(len(outer), _STRIP)
    triangular = not any(outer[strip, : strip.start].any() for strip in strips)
    for strip in strips:
        used = slice(strip.start if triangular else 0, None)
        half = outer[strip, used] @ inner[used, used]
        result[strip.start :, strip] = outer[strip.start :, used] @ half.T
    return result


def _zeros(size: int, device: torch.device) -> torch.Tensor:
    """A float64 square. NumPy asks for huge pages, which fill several times as fast as torch's."""
    return torch.from_numpy(np.zeros((size, size))).to(device)
