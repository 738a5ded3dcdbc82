"""A cohort in the store, and its features under any encoder."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from histogauge.cluster.compute import Compute
from histogauge.encoders import adapted
from histogauge.encoders.catalogue import CATALOGUE
from histogauge.encoders.references import filled, measurement, measurements_for, standardised
from histogauge.encoders.resolve import Choice
from histogauge.encoders.spec import Encoder
from histogauge.errors import NotComputableError
from histogauge.metrics.design import first_rows
from histogauge.metrics.shards import Rows
from histogauge.stages.extract import encoder_for, fill
from histogauge.stages.features import Features, gaussian_control
from histogauge.store.cohorts import Cohort
from histogauge.store.features import FeatureTable, Found
from histogauge.store.store import Location, Store

# A larger matrix is read from the store a part at a time.
_HELD_VALUES = 2**28


@dataclass(frozen=True)
class StoredCohort:
    """Whatever is asked for and missing gets embedded first."""

    cohort: Cohort
    store: Store
    compute: Compute
    rows: tuple[int, ...] | None = None  # narrows it to these rows of its manifest

    @classmethod
    def open(cls, name: str, store: Location, compute: Compute) -> "StoredCohort":
        opened = Store(store)
        return cls(Cohort.open(opened, name), opened, compute)

    @cached_property
    def _readable(self) -> tuple[pd.DataFrame, pd.Series]:
        manifest, contents = self.cohort.readable()
        if self.rows is None:
            return manifest, contents
        rows = list(self.rows)
        return manifest.iloc[rows].reset_index(drop=True), contents.iloc[rows].reset_index(
            drop=True
        )

    @property
    def positions(self) -> np.ndarray:
        """Where the tile table holds each manifest row's tile."""
        return pd.Index(self.cohort.tiles["tile_id"]).get_indexer(self.manifest["tile_id"])

    def narrowed(self, rows: Iterable[int]) -> "StoredCohort":
        """To these rows of the manifest as it is now."""
        return replace(self, rows=tuple(self.rows[e] if self.rows else int(e) for e in rows))

    def seen_by(self, encoders: Iterable[Encoder]) -> np.ndarray:
        """The rows that an adapted encoder learnt from, and all of their slides and patients."""
        changes = {each for encoder in encoders for each in encoder.adaptations}
        if not changes:
            return np.zeros(len(self.manifest), dtype=bool)
        learnt = np.concatenate([adapted.seen(each) for each in changes])
        seen = np.isin(adapted.fingerprints(self.contents), learnt)
        # A blank tile recurs anywhere, so only an image of one slide alone gives its slide away.
        for ids in (self.manifest[n] for n in ("slide_id", "patient_id") if n in self.manifest):
            telling = seen & (ids.groupby(self.contents).transform("nunique") == 1).to_numpy(bool)
            seen = seen | ids.isin(ids[telling].dropna()).to_numpy(bool)
        return seen

    def unseen_by(self, encoders: Iterable[Encoder]) -> "StoredCohort":
        if (seen := self.seen_by(encoders)).all():
            raise NotComputableError(
                f"An adapted encoder learnt from every slide of {self.cohort.name!r}, so its "
                "scores there would flatter it. Use another cohort."
            )
        return self.narrowed(np.flatnonzero(~seen).tolist()) if seen.any() else self

    def embed(self, encoders: Sequence[Encoder]) -> None:
        only = None if self.rows is None else self.contents
        fill(self.cohort, encoders, self.store, self.compute, only=only)

    @property
    def manifest(self) -> pd.DataFrame:
        return self._readable[0]

    @property
    def contents(self) -> pd.Series:
        """The hash of each manifest row's image."""
        return self._readable[1]

    def encoder(self, choice: Choice) -> Encoder:
        return encoder_for(choice, [self.cohort], self.store, self.compute)[self.cohort.name]

    def _found(self, encoder: Encoder) -> Found:
        table = FeatureTable(self.store, encoder.key)
        if (found := table.look_up(self.contents)).missing.any():
            self.embed([encoder])
            found = table.look_up(self.contents)
        return found

    def features(self, encoder: Encoder, raw: bool = False) -> Features:
        """Measurements come standardised over the cohort, unless `raw`, which keeps any shift."""
        manifest, contents = self._readable
        if encoder.library == "noise":
            return replace(gaussian_control(manifest, encoder.name), contents=contents)
        found = self._found(encoder)
        stored, usable, notes = found.vectors(), found.usable, []
        if aside := int(self.cohort.contents.isna().sum()):
            notes.append(f"{aside:,} unreadable tiles of {self.cohort.name} are set aside.")
        matrix: Rows = stored
        if is_reference := encoder.library == "measurement":
            values, inventory = stored[:], np.unique(first_rows(manifest)[usable])
            matrix = (filled if raw else standardised)(values, inventory) * usable[:, None]
            if undefined := np.isnan(values[inventory]).sum():
                notes.append(f"{undefined:,} undefined values are set to their column's mean.")
        elif np.prod(stored.shape) <= _HELD_VALUES:
            matrix = stored[:]
        if shared := set(encoder.pretrained_on) & set(
            self.cohort.about["facts"].get("sources", ())
        ):
            notes.append(
                f"{encoder.name} was pretrained on {', '.join(sorted(shared))}, which this cohort "
                "comes from, so it may have seen these slides."
            )
        return Features(
            encoder.name, manifest, matrix, usable, notes, is_reference,
            key=encoder.key, contents=contents, learnt=self.seen_by([encoder]),
        )  # fmt: skip

    def measurements(self, axes: Sequence[str]) -> pd.DataFrame:
        """As measured, for each row of the manifest; NaN where undefined."""
        if self.cohort.about.get("imported"):
            raise NotComputableError(
                "The cohort holds imported features, and no images to measure."
            )
        tables = []
        for name in measurements_for(axes):
            found = self._found(CATALOGUE[name].on(gpu=False))
            values = np.where(found.usable[:, None], found.vectors()[:], np.nan)
            tables.append(pd.DataFrame(values, columns=measurement(name)[0]))
        return pd.concat(tables, axis=1)[list(axes)]
