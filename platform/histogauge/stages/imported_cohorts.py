"""Finding the tiles that imported vectors belong to, or making a cohort of them."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from histogauge.errors import InputError, listed
from histogauge.store.cohorts import Cohort, CohortWriter, to_tiles
from histogauge.store.contents import content_hash
from histogauge.store.store import Store
from histogauge.tiles.feature_files.vectors import Vectors, numbers_by_key
from histogauge.tiles.manifest import is_numbered, spelling_key
from histogauge.tiles.sources.source import digest

_FACTS = ("label", "centre", "slide_id", "patient_id")


@dataclass(frozen=True)
class Provenance:
    """The paths are empty for what came from memory."""

    origin: str
    manifest: str
    manifest_hash: str


def table_hash(table: pd.DataFrame) -> str:
    values = pd.util.hash_pandas_object(table, index=False).to_numpy().tobytes()
    return digest([repr(list(table)).encode(), values])


def is_positional(vectors: Vectors) -> bool:
    return vectors.counted_by_slide or is_numbered(vectors.manifest)


def defines_cohort(
    manifest: pd.DataFrame, cohort: Cohort | None, source: Provenance, replace: bool, alone: bool
) -> bool:
    """Whether the import writes the tile table. `alone`: no other features rest on it.

    A cohort without images follows the files that made it, but never at the cost of its labels,
    or of tiles that only other features cover.
    """
    if cohort is None:
        return True
    about = cohort.about
    if not about.get("imported") or about["fingerprint"] == table_hash(manifest):
        return False
    if any(fact in cohort.listing and fact not in manifest for fact in _FACTS):
        return False
    if (source.origin and source.origin == about["origin"]) or (replace and alone):
        return True
    edited = source.manifest == about["manifest"] and source.manifest_hash != about["manifest_hash"]
    covers = bool(cohort.tiles["tile_id"].isin(manifest["tile_id"]).all())
    return covers and (replace or bool(source.manifest and edited))


def contents_without_images(name: str, tile_ids: pd.Series) -> list[str]:
    return [content_hash(f"{name}/{tile}".encode()) for tile in tile_ids.tolist()]


def write_cohort(store: Store, name: str, manifest: pd.DataFrame, source: Provenance) -> None:
    tiles, columns = to_tiles(manifest)
    about = {
        **vars(source),
        "fingerprint": table_hash(manifest),
        "columns": columns,
        "notes": [],
        "facts": {},
        "imported": True,
    }
    writer = CohortWriter(store, name, tiles.schema, about)
    contents = contents_without_images(name, manifest["tile_id"].drop_duplicates())
    writer.commit(writer.write_without_images(tiles, contents))


def join(vectors: Vectors, cohort: Cohort) -> tuple[list[str | None], list[str]]:
    """The content hash for each manifest row, None for a tile that is set aside; and notes."""
    manifest, listing = vectors.manifest, cohort.listing
    rows = numbers_by_key(manifest["tile_id"], listing["tile_id"])
    if len(unknown := manifest["tile_id"][rows < 0].unique()):
        raise InputError(
            f"{len(unknown):,} tile ids are not in the cohort {cohort.name!r}: "
            f"{listed(unknown, 3)}. Its own are such as {listed(listing['tile_id'].head(2))}. "
            "Give the manifest the cohort's tile_id or path, or import under a new cohort name."
        )
    _refuse_other_counts(vectors, cohort)
    _refuse_other_facts(manifest, listing.iloc[rows].reset_index(drop=True), cohort)

    contents = cohort.contents.iloc[listing.index[rows]].set_axis(manifest["tile_id"])
    tiles = contents[~contents.index.duplicated()]
    counts = {
        "tiles have no readable image, so their vectors are left out": tiles.isna().sum(),
        "tiles repeat another's image and share its vector": tiles.dropna().duplicated().sum(),
        "tiles of the cohort have no vector and are left out of analyses": np.count_nonzero(
            ~cohort.contents.dropna().isin(tiles)
        ),
    }
    notes = [f"{count:,} {what}." for what, count in counts.items() if count]
    if unused := [name for name in manifest if name not in (*listing, "patch_id", "x", "y")]:
        notes.append(f"The cohort keeps its own columns, so {listed(unused)} are not stored.")
    if is_positional(vectors):
        notes.append("These tiles have no ids, so they are taken to be in the cohort's order.")
    return contents.to_numpy(object, na_value=None).tolist(), notes


def _refuse_other_counts(vectors: Vectors, cohort: Cohort) -> None:
    """Numbers match even when the tiles do not, so the counts must agree as well."""
    both = (vectors.manifest, cohort.listing)
    if vectors.counted_by_slide and "slide_id" in cohort.listing:
        ours, theirs = (each.groupby("slide_id")["tile_id"].nunique() for each in both)
        agree = (ours == theirs.reindex(ours.index)).all()
    else:
        agree = not is_numbered(vectors.manifest) or len(vectors.manifest) == len(cohort.tiles)
    if not agree:
        raise InputError(
            f"These tiles have no ids or coordinates, and their number is not that of the cohort "
            f"{cohort.name!r}, so they cannot be matched. Import under a new cohort name."
        )


def _refuse_other_facts(manifest: pd.DataFrame, stored: pd.DataFrame, cohort: Cohort) -> None:
    remedy = "add --replace" if cohort.about.get("imported") else "ingest it again"
    for fact in manifest.columns.intersection(stored.columns).intersection(_FACTS):
        pairs = pd.DataFrame({"given": manifest[fact], "kept": stored[fact]})
        for row, given, kept in pairs.dropna().drop_duplicates().itertuples():
            if spelling_key(given) != spelling_key(kept):
                raise InputError(
                    f"The tile {manifest['tile_id'][row]!r} has the {fact} {given!r} here and "
                    f"{kept!r} in the cohort {cohort.name!r}. Check that these are the same "
                    f"tiles; to change the cohort, {remedy}."
                )
