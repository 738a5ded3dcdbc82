"""One block of distances, and the nearest few in each of its rows."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch

from histogauge.errors import InputError
from histogauge.metrics.neighbours.cohort import Cohort
from histogauge.metrics.shards import Rows, spans
from histogauge.metrics.tensors import exceeding, largest, nth_largest, row_products

BLOCK_ROWS = {"cpu": 2048, "cuda": 16384}
# Of a point's squared length: what float32 may get wrong in a squared distance.
ROUNDING = 2e-6
_BUNDLES_A_NEIGHBOUR = 4


class Nearest(NamedTuple):
    """For each query, minus the distance to its nearest candidates, and their positions.

    Slots for which there is no candidate hold minus infinity.
    """

    closeness: torch.Tensor
    position: torch.Tensor

    @classmethod
    def empty(cls, queries: int, depth: int, device: torch.device) -> "Nearest":
        closeness = torch.full((queries, depth), -torch.inf, device=device)
        return cls(closeness, torch.zeros_like(closeness, dtype=torch.int32))

    def absorb(self, queries: slice, *found: "Nearest") -> None:
        """Keep the nearest among what `queries` hold and what was `found` for them."""
        closeness = torch.cat([self.closeness[queries], *(each.closeness for each in found)], 1)
        position = torch.cat([self.position[queries], *(each.position for each in found)], 1)
        self.closeness[queries], kept = largest(closeness, self.closeness.shape[1])
        self.position[queries] = position.gather(1, kept)


def lift(points: np.ndarray) -> None:
    """Fill the last two columns, so that each row is (a, -|a|²/2, 1)."""
    points[:, -2] = -0.5 * np.einsum("ij,ij->i", points[:, :-2], points[:, :-2])
    points[:, -1] = 1


def swap_for_queries(lifted: torch.Tensor) -> torch.Tensor:
    """Swap the last two columns, after which a product with lifted rows is -|a - b|²/2."""
    lifted[:, -2:] = lifted[:, -2:].flip(1)
    return lifted


@dataclass(frozen=True)
class Points:
    """A cohort's features, laid out so that one product gives minus the cosine distance.

    Encoders often put all tiles in one narrow cone, where `1 - u·v` loses most of float32's
    digits. So a row is the lifted `a`, the unit vector less the mean of them all, for which
    -|a - b|²/2 = u·v - 1.
    """

    vectors: np.ndarray
    cohort: Cohort

    @classmethod
    def of(cls, features: Rows, cohort: Cohort) -> "Points":
        count, width = len(cohort.rows), features.shape[1]
        vectors = np.empty((count, width + 2), dtype=np.float32)
        shifted = vectors[:, :width]
        pieces = spans(count, max(64, 2**18 // width))
        total = np.zeros(width)
        for piece in pieces:
            rows = np.asarray(features[cohort.rows[piece]], dtype=np.float32)
            length = np.sqrt(np.einsum("ij,ij->i", rows, rows))
            if (unusable := ~(np.isfinite(length) & (length > 0))).any():
                raise InputError(
                    f"Row {cohort.rows[piece][unusable].min()} of the features (counting from 0) "
                    "is all zeros or holds NaN or infinity, so it has no direction. Embed that "
                    "tile again, or remove it from the features and the manifest."
                )
            total += np.divide(rows, length[:, None], out=shifted[piece]).sum(axis=0)
        mean = (total / count).astype(np.float32)
        for piece in pieces:
            shifted[piece] -= mean
            lift(vectors[piece])
        return cls(vectors, cohort)

    @property
    def resolution(self) -> float:
        """Distances below this are rounding error, and count as zero."""
        return max(-ROUNDING * float(self.vectors[:, -2].mean()), 1e-13)

    def load(self, positions: slice | np.ndarray, device: torch.device) -> "Loaded":
        vectors = torch.tensor(self.vectors[positions], device=device)
        where = np.r_[positions].astype(np.int32)
        return Loaded(vectors, self.cohort.group[positions], torch.tensor(where, device=device))


class Loaded(NamedTuple):
    """A copy of some points on the device."""

    vectors: torch.Tensor
    group: np.ndarray
    position: torch.Tensor

    def as_queries(self) -> "Loaded":
        swap_for_queries(self.vectors)
        return self


def closeness(queries: Loaded, candidates: Loaded) -> torch.Tensor:
    """Minus the distances; minus infinity between tiles of one group."""
    block = row_products(queries.vectors, candidates.vectors)
    rows = np.flatnonzero(np.isin(queries.group, candidates.group))
    if len(rows):
        columns = np.flatnonzero(np.isin(candidates.group, queries.group))
        down, across = slice(rows[0], rows[-1] + 1), slice(columns[0], columns[-1] + 1)
        same = torch.tensor(queries.group[down, None], device=block.device) == torch.tensor(
            candidates.group[across], device=block.device
        )
        block[down, across].masked_fill_(same, -torch.inf)
    return block


def nearest(
    block: torch.Tensor, position: torch.Tensor, depth: int, bar: torch.Tensor | None = None
) -> Nearest:
    """At least the `depth` largest of each row, leaving aside what does not exceed its `bar`.

    Selection costs far more than a comparison. So each row gets a bar that few entries exceed,
    and those are all kept.
    """
    if block.shape[1] >= 2 * (bundles := _BUNDLES_A_NEIGHBOUR * depth):
        own = _bar(block, depth, bundles)
        # Only a crowd of equal entries, such as blank tiles, comes to more.
        most = len(block) * bundles
        if places := exceeding(block, own if bar is None else own.maximum(bar), most):
            return _packed(block, position, *places)
    values, kept = largest(block, min(depth, block.shape[1]))
    return Nearest(values, position[kept])


def _bar(block: torch.Tensor, depth: int, bundles: int) -> torch.Tensor:
    """Just below the `depth`-th largest of the maxima of so many bundles of each row's columns."""
    size = block.shape[1] // bundles
    if block.stride(1) == 1:
        maxima = block[:, : bundles * size].unflatten(1, (size, bundles)).amax(1)
    else:
        maxima = block.T[: bundles * size].unflatten(0, (size, bundles)).amax(0).T
    # The number next to 0 may be read as 0.
    lowered = nth_largest(maxima, depth) - torch.finfo(block.dtype).tiny
    return lowered.nextafter(block.new_tensor(-torch.inf))


def _packed(
    block: torch.Tensor, position: torch.Tensor, rows: torch.Tensor, columns: torch.Tensor
) -> Nearest:
    """The entries at some places, which are given row by row."""
    counts = rows.bincount(minlength=len(block))
    packed = Nearest.empty(len(block), width := int(counts.max()), block.device)
    shift = torch.arange(len(block), device=block.device) * width - (counts.cumsum(0) - counts)
    slots = torch.arange(len(rows), device=block.device) + shift.index_select(0, rows)
    packed.closeness.view(-1).index_copy_(0, slots, block[rows, columns])
    packed.position.view(-1).index_copy_(0, slots, position.index_select(0, columns))
    return packed
