"""From a tile table to feature tables, embedding only what the store lacks."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from histogauge.cluster import telemetry
from histogauge.cluster.compute import Compute, Device
from histogauge.encoders.resolve import Choice, as_choice, resolve
from histogauge.encoders.spec import Encoder, EncoderChoice
from histogauge.stages.embedding import Lack, embed, weight_bytes
from histogauge.stages.importing import imported_encoder, mark_uncovered
from histogauge.stages.unusable import MAX_UNREADABLE, refuse_too_many
from histogauge.store.cohorts import Cohort, read_tiles
from histogauge.store.features import FeatureTable
from histogauge.store.store import Location, Store
from histogauge.tiles.macenko import require_h_and_e

# Encoders share a pass over the tiles while their weights together stay under this.
_PASS_BYTES = 4 * 2**30


@dataclass(frozen=True)
class Extracted:
    encoder: str
    embedded: int  # distinct images embedded by this call
    cached: int  # distinct images that the store held
    set_aside: dict[str, str] = field(repr=False)  # tile id → why it has no features


def extract(
    cohort: str,
    encoders: Choice | list[Choice],
    *,
    store: Location = None,
    device: Device = "auto",
    address: str | None = None,
    max_unreadable: float = MAX_UNREADABLE,
) -> list[Extracted]:
    """Embed the tiles of `cohort` with each encoder, sharing one read and decode."""
    opened, compute = Store(store), Compute(address, device)
    tiles = Cohort.open(opened, cohort)
    choices = encoders if isinstance(encoders, list | tuple) else [encoders]
    settled = [encoder_for(choice, [tiles], opened, compute)[cohort] for choice in choices]
    return fill(tiles, settled, opened, compute, max_unreadable)


def missing(cohort: Cohort, encoder: Encoder, store: Store) -> np.ndarray:
    """Which of the cohort's distinct images the encoder has yet to embed."""
    return _lack(cohort, encoder, store).images


def _lack(cohort: Cohort, encoder: Encoder, store: Store, asked: np.ndarray | bool = True) -> Lack:
    if encoder.library == "noise":
        return Lack(encoder, np.zeros(len(cohort.images), dtype=bool), None)
    found = FeatureTable(store, encoder.key).look_up(cohort.images)
    return Lack(encoder, found.missing & asked, found.dataset)


def imported_for(choice: EncoderChoice, cohort: str, store: Store) -> Encoder | None:
    """Only a bare name can mean imported features: nothing can change how they were made."""
    if not choice.is_bare:
        return None
    found = imported_encoder(store, cohort, choice.model)
    return found and replace(found, name=choice.name or found.name)


def encoder_for(
    choice: Choice, cohorts: Sequence[Cohort], store: Store, compute: Compute
) -> dict[str, Encoder]:
    """For each cohort: its imported features of that name, or else the resolved encoder."""
    found = {each.name: imported_for(as_choice(choice), each.name, store) for each in cohorts}
    rest = [each for each in cohorts if not found[each.name]]
    settled = _settle(resolve(choice), rest, store, compute) if rest else None
    return {name: encoder for name in found if (encoder := found[name] or settled)}


def _settle(encoder: Encoder, cohorts: Sequence[Cohort], store: Store, compute: Compute) -> Encoder:
    """Fix the precision: one that the store holds in full, or else the device's.

    So features made on a GPU cluster are analysed on a laptop without being made again.
    """
    if (on_cpu := encoder.on(gpu=False)) == (on_gpu := encoder.on(gpu=True)):
        return on_cpu
    for option in (on_cpu, on_gpu):
        if cohorts and not any(missing(cohort, option, store).any() for cohort in cohorts):
            return option
    return encoder.on(compute.gpu)


def fill(
    cohort: Cohort,
    encoders: Sequence[Encoder],
    store: Store,
    compute: Compute,
    max_unreadable: float = MAX_UNREADABLE,
    only: pd.Series | None = None,
) -> list[Extracted]:
    """`only` limits the work to the images with these content hashes."""
    for encoder in encoders:
        if "macenko" in (encoder.transform or ""):
            require_h_and_e(cohort.listing.get("stain", ()))
        if encoder.library == "imported":
            mark_uncovered(store, cohort, encoder)
    asked = True if only is None else cohort.images.isin(only).to_numpy(bool)
    lacks = {encoder.key: _lack(cohort, encoder, store, asked) for encoder in encoders}
    for lack in lacks.values():
        if lack.encoder.library != "noise":
            telemetry.count("cache_hits", "extract", int((~lack.images & asked).sum()))
    for together in _passes([each.encoder for each in lacks.values() if each.images.any()]):
        embed(cohort, [lacks[each.key] for each in together], store, compute)

    outcomes, readable = [], int(cohort.contents.count())
    for encoder in encoders:
        failed = FeatureTable(store, encoder.key).problems(cohort.contents)
        ids = read_tiles(cohort.dataset, list(failed), ["tile_id"])["tile_id"] if failed else []
        problems = dict(zip(ids, failed.values(), strict=True))
        # Macenko refuses blank tiles, and an import may be partial: only a total loss is an error.
        share = 1 if encoder.transform or encoder.library == "imported" else max_unreadable
        refuse_too_many(problems, readable, share, f"{encoder.name} cannot be scored.")
        embedded = int(lacks[encoder.key].images.sum())
        cached = len(cohort.images) - embedded
        outcomes.append(Extracted(encoder.name, embedded, cached, problems))
    return outcomes


def _passes(encoders: list[Encoder]) -> Iterator[list[Encoder]]:
    together: list[Encoder] = []
    for encoder in encoders:
        if together and weight_bytes([*together, encoder]) > max(
            _PASS_BYTES, weight_bytes(together)
        ):
            yield together
            together = []
        together.append(encoder)
    if together:
        yield together
