"""From features that a user has already to a feature table, on which every analysis runs."""

import hashlib
import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from histogauge.encoders.spec import Encoder
from histogauge.errors import InputError
from histogauge.stages import imported_cohorts as cohorts
from histogauge.stages.corrected_files import record_of, store_record
from histogauge.stages.progress import bar
from histogauge.store.cohorts import Cohort
from histogauge.store.features import FeatureTable
from histogauge.store.imports import (
    Pointer,
    find_pointer,
    forget_pointer,
    imported_names,
    save_pointer,
)
from histogauge.store.store import Location, Store, checked_name
from histogauge.tiles.arrays import rows_apart
from histogauge.tiles.feature_files import Vectors, locate, open_vectors
from histogauge.tiles.manifest import Table, read_manifest
from histogauge.tiles.sources.source import digest

__all__ = ["Imported", "import_features", "imported_encoder", "imported_names", "mark_uncovered"]


@dataclass(frozen=True)
class Imported:
    cohort: str
    encoder: str
    tiles: int  # that have a vector
    width: int
    notes: list[str]
    unchanged: bool  # the store held all this already


def _encoder(name: str, revision: str) -> Encoder:
    return Encoder(name, "imported", name, "Imported features", revision=revision, precision="fp32")


def imported_encoder(store: Store, cohort_name: str, name: str) -> Encoder | None:
    pointer = find_pointer(store, cohort_name, name)
    return None if pointer is None else _encoder(name, pointer.revision)


def mark_uncovered(store: Store, cohort: Cohort, encoder: Encoder) -> None:
    """Record that the import has no vector for the remaining tiles, such as those added since."""
    table = FeatureTable(store, encoder.key)
    lacking = cohort.images[table.look_up(cohort.images).missing].tolist()
    problems = dict.fromkeys(range(len(lacking)), "no vector was imported for it")
    table.commit(table.write(lacking, {}, problems))


def import_features(
    source: Any,
    cohort: str,
    encoder: str,
    *,
    manifest: Table | None = None,
    columns: Mapping[str, str] | None = None,
    store: Location = None,
    replace: bool = False,
) -> Imported:
    """Store a file, a folder or an array as the features that `cohort` knows as `encoder`."""
    checked_name(encoder, "imported features")
    opened = Store(store)
    existing, before = Cohort.find(opened, cohort), find_pointer(opened, cohort, encoder)
    files = locate(source) if isinstance(source, str | os.PathLike) else None
    if manifest is None and files is not None:
        manifest = files.own_manifest()
    given = None if manifest is None else read_manifest(manifest, columns)
    provenance = cohorts.Provenance(
        origin=str(files.origin) if files else "",
        manifest=str(Path(manifest).resolve()) if isinstance(manifest, str | os.PathLike) else "",
        manifest_hash=repr(columns) if given is None else cohorts.table_hash(given),
    )
    state = [repr(provenance).encode(), files.stamp() if files else b""]
    if correction := record_of(files.files[0]) if files else None:
        state.append(correction)

    def stamp(tiles: Cohort) -> str:
        return digest([*state, tiles.about["fingerprint"].encode()])

    if files and existing and before and before.stamp == stamp(existing) and not replace:
        return Imported(cohort, encoder, before.tiles, before.width, before.notes, unchanged=True)

    listing = None if existing is None else existing.listing.reset_index(drop=True)
    vectors = open_vectors(files or source, given, listing, columns or {})
    others = [name for name in imported_names(opened, cohort) if name != encoder]
    defines = cohorts.defines_cohort(vectors.manifest, existing, provenance, replace, not others)
    contents: Sequence[str | None]
    notes: list[str]
    if defines or existing is None:
        contents, notes = cohorts.contents_without_images(cohort, vectors.manifest["tile_id"]), []
    else:
        contents, notes = cohorts.join(vectors, existing)

    # A first reading finds every fault, and the revision, before anything is written.
    checked = _Checked(vectors, contents)
    for _ in checked.blocks(f"Checking {encoder}"):
        pass
    is_new = before is None or before.revision != checked.revision
    if before and is_new and not (replace or (files and before.origin == provenance.origin)):
        raise InputError(
            f"The cohort {cohort!r} has other features called {encoder!r}, from "
            f"{before.origin or 'an array'}. Choose another name, or add --replace."
        )
    record = _encoder(encoder, checked.revision)
    _write(checked, record, opened)
    if correction:
        store_record(opened, record.key, correction)

    if defines:
        if others and cohorts.is_positional(vectors):
            notes += _forget(opened, cohort, others)
        cohorts.write_cohort(opened, cohort, vectors.manifest, provenance)
    tiles = Cohort.open(opened, cohort)
    for each in [record, *(imported_encoder(opened, cohort, name) for name in others if defines)]:
        if each is not None:
            mark_uncovered(opened, tiles, each)

    count = vectors.manifest["tile_id"][pd.notna(np.array(contents, object))].nunique()
    notes = [*vectors.notes, *notes]
    after = Pointer(record.revision, provenance.origin, stamp(tiles), count, checked.width, notes)
    if after != before:
        save_pointer(opened, cohort, encoder, after)
    return Imported(cohort, encoder, count, checked.width, notes, not (is_new or defines))


def _forget(store: Store, cohort: str, names: list[str]) -> list[str]:
    """Tile 7 of the new listing need not be tile 7 of the old."""
    for name in names:
        forget_pointer(store, cohort, name)
    return [
        f"Import {name} again: the cohort changed, and its tiles have no ids." for name in names
    ]


class _Checked:
    """The vectors by content hash, each once. A reading sets `revision` and `width`."""

    def __init__(self, vectors: Vectors, contents: Sequence[str | None]) -> None:
        self._read = vectors.blocks
        uses = vectors.manifest[["tile_id"]].assign(content=contents, number=vectors.numbers)
        self._uses = uses.dropna().drop_duplicates().sort_values("number", kind="stable")
        if self._uses.empty:
            raise InputError(
                "All of these tiles are set aside. Mend their images and ingest again."
            )
        self.revision, self.width = "", 0

    def blocks(self, title: str) -> Iterator[tuple[list[str], np.ndarray]]:
        numbers, uses = self._uses["number"].to_numpy(), self._uses
        first = ~uses["content"].duplicated().to_numpy()
        repeats = _Repeats(uses["tile_id"])
        start = total = self.width = 0
        with bar(title, len(uses), "tiles", keep=False, stage="import") as advance:
            for file, block in self._read():
                part = slice(*np.searchsorted(numbers, [start, start + len(block)]))
                with np.errstate(over="ignore"):
                    matrix = block[numbers[part] - start].astype(np.float32, order="C", copy=False)
                start += len(block)
                if not len(matrix):
                    continue
                tiles = uses["tile_id"].iloc[part].tolist()
                self._refuse_faults(matrix, tiles, file)
                repeats.compare(matrix, tiles, file)
                contents = uses["content"].iloc[part][first[part]].tolist()
                matrix = matrix[first[part]]
                # A sum, so that the order and the format of the files make no difference.
                total += sum(map(_row_hash, contents, matrix))
                yield contents, matrix
                advance(len(tiles))
        self.revision = f"{total % 2**128:032x}"

    def _refuse_faults(self, matrix: np.ndarray, tiles: list[str], file: str) -> None:
        self.width = self.width or matrix.shape[1]
        if matrix.shape[1] != self.width:
            raise InputError(
                f"The tile {tiles[0]!r} in {file} has {matrix.shape[1]:,} features and those "
                f"before it have {self.width:,}. Import each encoder's files on their own."
            )
        faults = {
            "holds NaN or infinity": ~np.isfinite(matrix).all(axis=1),
            "is all zeros, which has no direction to compare": ~matrix.any(axis=1),
        }
        for fault, rows in faults.items():
            if rows.any():
                raise InputError(
                    f"The vector of the tile {tiles[rows.argmax()]!r} in {file} {fault}. Embed "
                    "that tile again, or remove it from the features and the manifest."
                )


class _Repeats:
    """Holds a tile's vector only until the last of its other vectors has been compared."""

    def __init__(self, tile_ids: pd.Series) -> None:
        self._awaited = Counter(tile_ids[tile_ids.duplicated(keep=False)].tolist())
        self._held: dict[str, np.ndarray] = {}

    def compare(self, matrix: np.ndarray, tiles: list[str], file: str) -> None:
        for tile, vector in zip(tiles, matrix, strict=True):
            if tile in self._awaited:
                if rows_apart(vector, self._held.setdefault(tile, vector.copy())):
                    raise InputError(
                        f"The tile {tile!r} occurs twice in {file} with different features. If "
                        "these are different tiles, give each its own value in a tile_id column."
                    )
                self._awaited[tile] -= 1
                if not self._awaited[tile]:
                    del self._held[tile]


def _row_hash(content: str, vector: np.ndarray) -> int:
    return int.from_bytes(hashlib.sha256(content.encode() + vector.tobytes()).digest())


def _write(checked: _Checked, encoder: Encoder, store: Store) -> None:
    table = FeatureTable(store, encoder.key)
    if (held := store.open(f"features/{encoder.key}")) is not None and held.count_rows():
        return  # The key is a hash of these very vectors, and one commit wrote them all.
    table.create({"name": encoder.name, "weights": encoder.weights, **encoder.identity()})
    fragments = []
    for contents, matrix in checked.blocks(f"Importing {encoder.name}"):
        fragments += table.write(contents, dict(enumerate(matrix)), {})
    if checked.revision != encoder.revision:
        raise InputError("The files changed while being read. Import them once they are finished.")
    table.commit(fragments)
