"""Content hashes, under which an image's features are stored."""

import hashlib
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

Hashes: TypeAlias = pa.Array | pa.ChunkedArray


def content_hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


def first_places(wanted: Hashes, held: Hashes) -> np.ndarray:
    """Where each of `wanted` first comes in `held`, or -1.

    A look-up table is several times the size of its hashes, so each first digit gets its own.
    """

    def starting_with(hashes: Hashes, digit: str) -> tuple[Hashes, np.ndarray]:
        chosen = pc.starts_with(hashes, digit).fill_null(False)
        return hashes.filter(chosen).cast(pa.large_string()), np.flatnonzero(chosen)

    places = np.full(len(wanted), -1)
    for digit in pc.utf8_slice_codeunits(wanted, 0, 1).unique().drop_null().to_pylist():
        (ours, rows), (theirs, there) = starting_with(wanted, digit), starting_with(held, digit)
        places[rows] = np.r_[there, -1][np.asarray(pc.index_in(ours, theirs).fill_null(-1))]
    return places
