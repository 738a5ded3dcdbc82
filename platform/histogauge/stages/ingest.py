"""From a source of images to a tile table."""

from typing import Any

import numpy as np

from histogauge.cluster import telemetry
from histogauge.cluster.compute import Compute
from histogauge.cluster.startup import return_freed_memory
from histogauge.errors import InputError
from histogauge.stages.cohort_summary import Ingested, summary
from histogauge.stages.progress import tracked
from histogauge.stages.tile_writing import UNDONE, saved_by_ray, write_tiles
from histogauge.stages.unusable import MAX_UNREADABLE, refuse_too_many
from histogauge.store.cohorts import Cohort
from histogauge.store.contents import content_hash
from histogauge.store.imports import forget_pointer, imported_names
from histogauge.store.lance_bundles import LANCE
from histogauge.store.store import Location, Store
from histogauge.tiles.manifest import Table
from histogauge.tiles.sources import Options, Source, bundles, open_source
from histogauge.tiles.sources.blocks import shards_of
from histogauge.tiles.sources.source import Listing
from histogauge.validation import validated

_SPOT_CHECKS = 32

bundles.FORMATS[".lance"] = LANCE


def ingest(
    source: Table,
    name: str,
    *,
    store: Location = None,
    address: str | None = None,
    replace: bool = False,
    max_unreadable: float = MAX_UNREADABLE,
    **options: Any,
) -> Ingested:
    """Store the tiles of `source` as the cohort `name`. docs/tiles.md lists the `options`."""
    listing = open_source(source, validated(Options, options, "The call of ingest"))
    return store_source(listing, name, Store(store), Compute(address), replace, max_unreadable)


def is_stored(source: Source, cohort: Cohort | None) -> bool:
    return cohort is not None and cohort.about["fingerprint"] == source.fingerprint()


def refuse_loss(source: Source, cohort: Cohort | None) -> None:
    """A cohort follows its own source, and may grow from another; anything else must be asked."""
    if cohort is None or (source.origin and cohort.about["origin"] == source.origin):
        return
    if cohort.about.get("imported"):
        fault = "would part it from its imported features, which must then be imported again"
    elif lost := int((~cohort.tiles["tile_id"].isin(source.manifest["tile_id"])).sum()):
        fault = f"lacks {lost:,} of its tiles"
    elif other := _another_image(source, cohort):
        fault = f"has another image as its tile {other!r}"
    else:
        return
    raise InputError(
        f"The cohort {cohort.name!r} exists, from {cohort.about['origin'] or 'a table'}, and this "
        f"source {fault}. Choose another name, or overwrite it with `histogauge ingest --replace`."
    )


def _another_image(source: Source, cohort: Cohort) -> str | None:
    """Two hospitals may well name their files alike; a few tiles tell their folders apart."""
    held = cohort.tiles.dropna(subset="content").set_index("tile_id")["content"]
    held = held.sample(min(len(held), _SPOT_CHECKS), random_state=0)
    ids = source.manifest["tile_id"]
    rows = np.flatnonzero(ids.isin(held.index) & ~ids.duplicated())
    for part in shards_of(source.places, rows, len(rows)):
        try:
            images = list(source.read(source.places.take(part)))
        except InputError as failure:
            raise InputError(f"{failure} {UNDONE}") from None
        for tile, image in zip(ids[part], images, strict=True):
            if isinstance(image, InputError) or content_hash(image) != held[tile]:
                return str(tile)
    return None


def store_source(
    source: Source, name: str, store: Store, compute: Compute, replace: bool, max_unreadable: float
) -> Ingested:
    if not 0 <= max_unreadable <= 1:
        raise InputError(f"--max-unreadable is a share from 0 to 1, not {max_unreadable}.")
    if replace or not is_stored(source, Cohort.find(store, name)):
        listing_of(source, compute)
    existing = Cohort.find(store, name)  # Listing can take hours, in which another run may end.
    if not (unchanged := is_stored(source, existing) and not replace):
        if not replace:
            refuse_loss(source, existing)
        write_tiles(source, name, store, compute, max_unreadable)
        for imported in (
            imported_names(store, name) if existing and existing.about.get("imported") else ()
        ):
            forget_pointer(store, name, imported)
        return_freed_memory()
    cohort = Cohort.open(store, name)
    if unchanged:
        telemetry.count("cache_hits", "ingest", len(cohort.tiles))
        refuse_too_many(cohort.set_aside(), len(cohort.tiles), max_unreadable, "Nothing changed.")
    return summary(cohort, unchanged)


def listing_of(source: Source, compute: Compute) -> Listing:
    """Call this before `source.manifest`, to have tissue found in many slides at once."""
    return source.listing(
        lambda seconds: tracked(
            compute.shard_map(saved_by_ray(seconds)), "Finding tissue", stage="ingest"
        )
    )
