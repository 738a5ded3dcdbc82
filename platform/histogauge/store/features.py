"""Feature tables: one for each encoder key, shared by all cohorts, with rows found by content."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from histogauge.store.contents import first_places
from histogauge.store.failures import StoreError, reaching
from histogauge.store.store import Fragments, Store, about_of, file_of, lance, with_about
from histogauge.tiles.tables import TEXT


class FeatureTable:
    """A row holds a vector or, for an image that has none, the reason."""

    def __init__(self, store: Store, key: str) -> None:
        self.store, self.name = store, f"features/{key}"

    def create(self, about: dict[str, Any], exact: bool = False) -> None:
        """`exact` keeps float64, for measurements."""
        vector = pa.list_(pa.float64() if exact else pa.float32())
        schema = pa.schema({"content": pa.string(), "vector": vector, "problem": pa.string()})
        self.store.open_or_create(self.name, with_about(schema, about))

    def latest(self) -> lance.LanceDataset:
        if (dataset := self.store.open(self.name)) is None:
            raise StoreError(f"{self.store.table_uri(self.name)} was deleted. Run this again.")
        return dataset

    @cached_property
    def _destination(self) -> lance.LanceDataset:
        """Any version will do for writing, and opening one reads the list of all its fragments."""
        return self.latest()

    def about(self) -> dict[str, Any]:
        return about_of(self.latest())

    def write(
        self,
        contents: Sequence[str],
        vectors: Mapping[int, np.ndarray],
        problems: Mapping[int, str],
    ) -> list[lance.FragmentMetadata]:
        """Write, unseen until `commit`, the rows at the given places in `contents`."""
        if not vectors and not problems:
            return []
        schema = self._destination.schema
        kind = schema.field("vector").type
        matrix = np.stack(list(vectors.values())) if vectors else np.empty((0, 0))
        # An undefined measurement is stored as null, so no stored number is NaN.
        values = pa.array(matrix.ravel(), kind.value_type, from_pandas=True)
        offsets = pa.array(np.arange(len(matrix) + 1) * matrix.shape[1], pa.int32())
        columns = [
            pa.array([contents[row] for row in (*vectors, *problems)]),
            pa.concat_arrays(
                [pa.ListArray.from_arrays(offsets, values, kind), pa.nulls(len(problems), kind)]
            ),
            pa.array([*[None] * len(vectors), *problems.values()], pa.string()),
        ]
        return self.write_rows(pa.table(columns, schema=schema))

    def write_rows(self, rows: pa.Table) -> list[lance.FragmentMetadata]:
        with reaching(self.store.uri):
            return lance.fragment.write_fragments(rows, self._destination)

    def commit(self, fragments: Fragments) -> None:
        Appender(self).commit(fragments)

    def look_up(self, contents: pd.Series) -> "Found":
        dataset = self.store.open(self.name)
        if dataset is None:
            return Found(None, np.full(len(contents), -1), np.zeros(len(contents), dtype=bool))
        with reaching(self.store.uri):
            held = dataset.to_table(columns=["content", "problem"])
        places = first_places(pa.array(contents.astype(TEXT)), held["content"])
        has_vector = np.r_[np.asarray(held["problem"].is_null()), False]  # The last is for -1.
        return Found(dataset, places, has_vector[places])

    def problems(self, contents: pd.Series) -> dict[int, str]:
        """By place in `contents`, why an image has no vector. Far less is read than to look up."""
        if (dataset := self.store.open(self.name)) is None:
            return {}
        with reaching(self.store.uri):
            failed = dataset.to_table(columns=["content", "problem"], filter="problem IS NOT NULL")
        if not len(failed):
            return {}
        places = first_places(pa.array(contents.astype(TEXT)), failed["content"])
        rows = np.flatnonzero(places >= 0)
        reasons = failed["problem"].take(places[rows])
        return dict(zip(rows.tolist(), reasons.to_pylist(), strict=True))


class Appender:
    """Commits rows, leaving out those that another run has stored meanwhile.

    `lacking_in` is a version of the table that is known to hold none of the rows to come.
    """

    def __init__(self, table: FeatureTable, lacking_in: lance.LanceDataset | None = None) -> None:
        self._table = table
        known = [] if lacking_in is None else lacking_in.get_fragments()
        self._known_files = {file_of(each.metadata) for each in known}
        self._by_others: list[pa.Array] = []

    def commit(self, fragments: Fragments) -> None:
        store, name = self._table.store, self._table.name
        while fragments:
            self._catch_up(latest := self._table.latest())
            offered, fragments = fragments, self._only_new(fragments)
            kept = set(map(file_of, fragments))
            store.discard(name, [each for each in offered if file_of(each) not in kept])
            if fragments and store.append(name, fragments, after=latest):
                self._known_files |= kept
                return

    def _catch_up(self, latest: lance.LanceDataset) -> None:
        unseen = [e for e in latest.get_fragments() if file_of(e.metadata) not in self._known_files]
        if unseen:
            with reaching(latest.uri):
                rows = latest.scanner(columns=["content"], fragments=unseen).to_table()
            self._by_others += rows["content"].chunks
            self._known_files |= {file_of(each.metadata) for each in unseen}

    def _only_new(self, fragments: Fragments) -> Fragments:
        if not self._by_others:
            return fragments
        read = partial(self._table.store.read_uncommitted, self._table.name)
        contents = [read(each, ["content"])["content"] for each in fragments]
        ours = pa.chunked_array([chunk for each in contents for chunk in each.chunks])
        # Theirs may be millions, so it is ours that go into the hash table.
        theirs = pa.chunked_array(self._by_others)
        taken = theirs.filter(pc.is_in(theirs, ours))
        new = []
        for fragment, held in zip(fragments, contents, strict=True):
            is_new = pc.invert(pc.is_in(held, taken))
            if pc.all(is_new).as_py():
                new.append(fragment)
            elif pc.any(is_new).as_py():
                new += self._table.write_rows(read(fragment).filter(is_new))
        return new


@dataclass(frozen=True)
class Found:
    """Where a table holds each of some images, as a matrix that is read on demand."""

    dataset: lance.LanceDataset | None
    positions: np.ndarray  # -1: not embedded yet
    usable: np.ndarray  # has a vector

    @property
    def missing(self) -> np.ndarray:
        return self.positions < 0

    @property
    def width(self) -> int:
        """0 if none of the images has a vector."""
        if self.dataset is None or not len(some := self.positions[self.usable][:1]):
            return 0
        return len(_vectors_at(self.dataset, some)[0])

    def vectors(self) -> "StoredRows":
        assert self.dataset is not None and not self.missing.any(), "a partial table"
        return StoredRows(self.dataset, np.where(self.usable, self.positions, -1), self.width)


@dataclass(frozen=True)
class StoredRows:
    """Rows that have no vector (position -1) read as zeros."""

    dataset: lance.LanceDataset
    positions: np.ndarray
    width: int

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.positions), self.width

    def __getitem__(self, rows: Any, /) -> np.ndarray:
        positions = self.positions[rows]
        kind = self.dataset.schema.field("vector").type.value_type.to_pandas_dtype()
        matrix = np.zeros((len(positions), self.width), dtype=kind)
        # Lance reads ascending positions as long runs.
        order = np.argsort(positions)[np.count_nonzero(positions < 0) :]
        for part in np.array_split(order, 1 + matrix.size // 2**23):
            if len(part):
                taken = _vectors_at(self.dataset, positions[part])
                matrix[part] = pc.list_flatten(taken).to_numpy().reshape(len(part), -1)
        return matrix


def _vectors_at(dataset: lance.LanceDataset, positions: np.ndarray) -> pa.ChunkedArray:
    with reaching(dataset.uri):
        return dataset.take(positions.tolist(), columns=["vector"])["vector"]
