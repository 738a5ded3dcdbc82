"""Thumbnails of the tiles that results name."""

import io

import pandas as pd
from PIL import Image

from histogauge.report.blocks import Gallery, Picture, number
from histogauge.report.lookup import Lookup, Subject
from histogauge.store.cohorts import Cohort, read_images
from histogauge.store.store import Store
from histogauge.tiles.images import decode

_SIDE, _MOST_IN_VIEW = 176, 3


def least_robust(found: Lookup, subjects: list[Subject]) -> list[Gallery]:
    """A tile that the cohort no longer holds as it was scored is left out."""
    cohort = Cohort.find(Store(found.store), found.cohort)
    if cohort is None or cohort.about.get("imported"):
        return []
    positions = pd.Index(cohort.tiles["tile_id"])
    facts = cohort.listing[~cohort.listing.index.duplicated()]
    facts = facts[facts.columns.intersection(["label", "centre"])]
    galleries: list[Gallery] = []
    for subject in subjects:
        pictures = []
        for tile, content in found.texts(subject, "margin", "tile").items():
            if (
                tile in positions
                and (cohort.contents == content).fillna(False)[at := positions.get_loc(tile)]
            ):
                margin = number(found.levels(subject, "margin", "tile")[tile].value, ".2f")
                caption = " · ".join([margin, *facts.loc[at].dropna()])
                pictures.append(
                    Picture(_thumbnail(*read_images(cohort.dataset, [at])), tile, caption)
                )
        if pictures:
            galleries.append(
                Gallery(str(subject), pictures, folded=len(galleries) >= _MOST_IN_VIEW)
            )
    return galleries


def _thumbnail(content: bytes) -> bytes:
    image = Image.fromarray(decode(content))
    image.thumbnail((_SIDE, _SIDE))
    image.save(jpeg := io.BytesIO(), "JPEG", quality=85)
    return jpeg.getvalue()
