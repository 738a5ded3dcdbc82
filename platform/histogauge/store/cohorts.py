"""Tile tables: one for each cohort, with a row for each distinct tile."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from histogauge.errors import InputError, suggestion
from histogauge.metrics.design import first_rows
from histogauge.store.contents import content_hash, first_places
from histogauge.store.failures import reaching
from histogauge.store.store import Fragments, Store, about_of, checked_name, lance, with_about
from histogauge.tiles.manifest import differs_within_tile
from histogauge.tiles.tables import TEXT

IMAGE_FIELDS = pa.schema(
    {
        "image": pa.large_binary(),
        "content": pa.string(),  # a hash of `image`, under which its features are stored
        "width": pa.int32(),
        "height": pa.int32(),
        "problem": pa.string(),  # why the tile is set aside
    }
)
_ALWAYS = ("tile_id", "label", "centre", "slide_id", "patient_id", "split", "stain", "mpp")
_RESERVED = (*IMAGE_FIELDS.names, "listings", "row")
_BATCH_BYTES = 8 * 2**20

# The encoded image with its width and height, or why the tile is set aside.
Image = tuple[bytes, int, int] | InputError


def _table_name(cohort: str) -> str:
    return f"tiles/{checked_name(cohort, 'a cohort')}"


def to_tiles(manifest: pd.DataFrame) -> tuple[pa.Table, dict[str, str]]:
    """Fold a manifest into a row for each tile; also the manifest's name for each stored column.

    `listings` holds the manifest rows of a tile, with the columns that differ between them.
    """
    first = first_rows(manifest)
    distinct, sizes = np.unique(first, return_counts=True)
    order = np.argsort(first, kind="stable")
    names: dict[str, str] = {}
    tiles, listings = {}, {"row": pa.array(order)}
    for column in dict.fromkeys([*manifest, *_ALWAYS]):
        kind = pa.float64() if column == "mpp" else pa.string()
        if column not in manifest:
            tiles[column] = pa.nulls(len(distinct), kind)
            continue
        stored = re.sub(r"\W+", "_", column).lstrip("_") or "column"
        while stored in (*_RESERVED, *names) or (
            stored != column and stored in (*manifest, *_ALWAYS)
        ):
            stored += "_"
        names[stored] = column
        values = pa.chunked_array(pa.array(manifest[column], from_pandas=True)).cast(kind)
        if differs_within_tile(manifest[column], first).any():
            listings[stored] = values.take(order).combine_chunks()
        else:
            tiles[stored] = values.take(distinct)
    entries = pa.StructArray.from_arrays(list(listings.values()), names=list(listings))
    offsets = pa.array(np.r_[0, np.cumsum(sizes)], pa.int32())
    return pa.table({**tiles, "listings": pa.ListArray.from_arrays(offsets, entries)}), names


class CohortWriter:
    """Workers write fragments, which no reader sees until one commit publishes them all.

    The commit replaces the cohort as it was when the writer was made, and no later one.
    """

    def __init__(self, store: Store, name: str, tiles: pa.Schema, about: dict[str, Any]) -> None:
        self._store, self._name, self._table = store, name, _table_name(name)
        self._schema = with_about(pa.schema([*tiles, *IMAGE_FIELDS]), about)
        self._fingerprint = about["fingerprint"]
        self._replaced = store.open(self._table)

    def write(self, tiles: pa.Table, images: Iterable[Image]) -> list[lance.FragmentMetadata]:
        failures: list[Exception] = []

        def batches() -> Iterator[pa.RecordBatch]:
            try:
                yield from self._batches(tiles, images)
            except Exception as error:
                failures.append(error)  # Lance would turn it into an error of its own.

        fragments = self._write(pa.RecordBatchReader.from_batches(self._schema, batches()))
        if failures:
            self._store.discard(self._table, fragments)
            raise failures[0]
        return fragments

    def _write(self, rows: pa.RecordBatchReader | pa.Table) -> list[lance.FragmentMetadata]:
        uri = self._store.table_uri(self._table)
        with reaching(self._store.uri):
            return lance.fragment.write_fragments(rows, uri, self._schema, mode="overwrite")

    def write_without_images(self, tiles: pa.Table, contents: Sequence[str]) -> list[Any]:
        """For tiles that are known only by their features, which are stored under `contents`."""
        added = {field.name: pa.nulls(len(tiles), field.type) for field in IMAGE_FIELDS}
        added["content"] = pa.array(contents, pa.string())
        return self._write(pa.table([*tiles.columns, *added.values()], schema=self._schema))

    def _batches(self, tiles: pa.Table, images: Iterable[Image]) -> Iterator[pa.RecordBatch]:
        rows: list[tuple[Any, ...]] = []
        size = 0
        for count, image in enumerate(images, 1):
            if isinstance(image, InputError):
                rows.append((None, None, None, None, str(image)))
            else:
                rows.append((image[0], content_hash(image[0]), *image[1:], None))
                size += len(image[0])
            if size > _BATCH_BYTES or count == len(tiles):
                added = map(pa.array, zip(*rows, strict=True), IMAGE_FIELDS.types)
                facts = tiles.slice(count - len(rows), len(rows)).columns
                yield from pa.table([*facts, *added], schema=self._schema).to_batches()
                rows, size = [], 0

    def commit(self, fragments: Fragments) -> None:
        if self._store.commit(self._table, self._schema, fragments, after=self._replaced):
            self._store.sweep(self._table)
            return
        self.discard(fragments)
        if Cohort.open(self._store, self._name).about["fingerprint"] != self._fingerprint:
            raise InputError(
                f"Another run has meanwhile stored other tiles as the cohort {self._name!r}, and "
                "they are kept. Choose another name, or run this again."
            )

    def discard(self, fragments: Fragments) -> None:
        self._store.discard(self._table, fragments)
        if "://" not in self._store.uri:
            table = Path(self._store.table_uri(self._table))
            for folder in (table / "data", table, table.parent):
                with suppress(OSError):  # Only if it is empty.
                    folder.rmdir()


class Cohort:
    """One version of a tile table. A *position* is a row's number in it."""

    def __init__(self, name: str, dataset: lance.LanceDataset) -> None:
        self.name, self.dataset, self.about = name, dataset, about_of(dataset)

    @classmethod
    def find(cls, store: Store, name: str) -> "Cohort | None":
        dataset = store.open(_table_name(name))
        return None if dataset is None else cls(name, dataset)

    @classmethod
    def open(cls, store: Store, name: str) -> "Cohort":
        if (cohort := cls.find(store, name)) is None:
            raise InputError(
                f"The store {store.uri} has no cohort {name!r}; `histogauge ingest` adds one. "
                + suggestion(name, store.tables_in("tiles"))
            )
        return cohort

    def _columns(self, names: list[str]) -> pa.Table:
        with reaching(self.dataset.uri):
            return self.dataset.to_table(columns=names)

    @cached_property
    def contents(self) -> pd.Series:
        """By position, the hash of each image; missing for a tile that is set aside."""
        return _frame(self._columns(["content"]))["content"]

    @cached_property
    def tiles(self) -> pd.DataFrame:
        """By position: tile_id, content and problem."""
        return _frame(self._columns(["tile_id", "problem"])).assign(content=self.contents)

    @cached_property
    def images(self) -> pd.Series:
        """The hash of each distinct image, indexed by the position of its first tile."""
        hashes = pa.array(self.contents)
        is_first = first_places(hashes, hashes) == np.arange(len(hashes))
        return self.contents if is_first.all() else self.contents[is_first]

    def pixels(self) -> np.ndarray:
        """By position, each image's width times its height."""
        sides = self._columns(["width", "height"])
        return np.asarray(pc.multiply(*sides.columns).fill_null(0))

    @cached_property
    def listing(self) -> pd.DataFrame:
        """The manifest as it was ingested, indexed by each row's tile position."""
        names = self.about["columns"]
        stored = [name for name in self.dataset.schema.names if name in names]
        table = self._columns([*stored, "listings"])
        listings = table["listings"].combine_chunks()
        entries, positions = pc.list_flatten(listings), pc.list_parent_indices(listings)
        columns = {
            original: table[name].take(positions) if name in stored else entries.field(name)
            for name, original in names.items()
        }
        order = np.argsort(entries.field("row").to_numpy())
        return _frame(pa.table(columns).take(order)).set_axis(positions.to_numpy()[order])

    def readable(self) -> tuple[pd.DataFrame, pd.Series]:
        """The manifest without the tiles that are set aside, and each row's content hash."""
        content = self.contents.iloc[self.listing.index]
        kept = content.notna().to_numpy()
        return self.listing[kept].reset_index(drop=True), content[kept].reset_index(drop=True)

    def set_aside(self) -> dict[str, str]:
        return self.tiles.dropna(subset="problem").set_index("tile_id")["problem"].to_dict()


def read_images(dataset: lance.LanceDataset, positions: Sequence[int] | np.ndarray) -> list[bytes]:
    return read_tiles(dataset, positions, ["image"])["image"]


def read_tiles(
    dataset: lance.LanceDataset, positions: Sequence[int] | np.ndarray, columns: list[str]
) -> dict[str, list[Any]]:
    with reaching(dataset.uri):
        return dataset.take(np.asarray(positions).tolist(), columns=columns).to_pydict()


def _frame(table: pa.Table) -> pd.DataFrame:
    return table.to_pandas(types_mapper={pa.string(): TEXT}.get)
