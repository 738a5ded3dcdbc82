"""What a stored cohort holds, and what its owner should be warned of."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import pandas as pd

from histogauge.cluster.startup import return_freed_memory
from histogauge.errors import listed
from histogauge.store.cohorts import Cohort


@dataclass(frozen=True)
class Ingested:
    cohort: str
    tiles: int  # stored and readable
    rows: int  # of the manifest, which may list a tile more than once
    distinct: dict[str, int]  # how many labels, centres, slides and patients
    set_aside: dict[str, str] = field(repr=False)  # tile id, or slide without tiles → reason
    notes: list[str]
    unchanged: bool  # the store held all this already


def summary(cohort: Cohort, unchanged: bool = True) -> Ingested:
    manifest, content = cohort.readable()
    return_freed_memory()
    counted = {
        "label": "labels",
        "centre": "centres",
        "slide_id": "slides",
        "patient_id": "patients",
    }
    slides = cohort.about.get("slides_set_aside", {})
    lost = [f"{len(slides):,} slides gave no tiles and are set aside: {listed(slides, 5)}."]
    return Ingested(
        cohort=cohort.name,
        tiles=int(cohort.contents.count()),
        rows=len(manifest),
        distinct={
            word: manifest[key].nunique() for key, word in counted.items() if key in manifest
        },
        set_aside=slides | cohort.set_aside(),
        notes=[
            *cohort.about["notes"],
            *(lost if slides else ()),
            *_warnings(manifest.assign(content=content)),
        ],
        unchanged=unchanged,
    )


def _warnings(manifest: pd.DataFrame) -> Iterator[str]:
    tiles = manifest.drop_duplicates("tile_id")
    if (copies := tiles["content"].duplicated()).any():
        alike = tiles["tile_id"][tiles["content"] == tiles["content"][copies].iloc[0]]
        yield f"{copies.sum():,} tiles are exact duplicates of another, such as {listed(alike, 2)}."
    for column, word in (("slide_id", "slides"), ("patient_id", "patients"), ("content", "images")):
        if {"split", column} <= set(manifest):
            splits = manifest.groupby(column)["split"].nunique()
            if len(crossing := splits.index[splits > 1]):
                which = "" if column == "content" else f": {listed(crossing, 5)}"
                yield f"{len(crossing):,} {word} occur in more than one split{which}."
