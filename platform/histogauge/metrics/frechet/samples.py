"""A cohort's features with their slides and patients, and the units that are independent."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from histogauge.errors import InputError, NotComputableError
from histogauge.metrics.inputs import as_names, as_rows, as_table
from histogauge.metrics.rows import Selection
from histogauge.metrics.shards import Rows


@dataclass(frozen=True, eq=False)
class Sample:
    """A row of `features` per tile, and an id per tile where ids are known.

    An id means the same slide or patient in every sample of a comparison. Patients may have
    gaps, which become "". Without slides, patients stand in for them.
    """

    features: Rows = field(repr=False)
    slides: np.ndarray | None = None
    patients: np.ndarray | None = None

    def __post_init__(self) -> None:
        features = as_rows(self.features)
        slides, patients = _ids(self.slides, self.patients, features.shape[0])
        for name, value in (("features", features), ("slides", slides), ("patients", patients)):
            object.__setattr__(self, name, value)

    def take(self, rows: np.ndarray) -> "Sample":
        """The tiles at some positions, or under a mask. The features are not copied."""
        ids = (None if each is None else each[rows] for each in (self.slides, self.patients))
        return Sample(Selection(self.features, rows), *ids)


@dataclass(frozen=True)
class Layout:
    """A sample's rows, slide by slide. Without slide ids every tile is a slide of its own.

    A unit is a patient, or a slide whose patient is unknown. `unit` has an entry per slide.
    """

    rows: np.ndarray
    sizes: np.ndarray
    unit: np.ndarray
    has_slides: bool

    def tiles(self, slides: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """All rows of `slides`, and for each row its slide's place in `slides`."""
        sizes = self.sizes[slides]
        place = np.repeat(np.arange(len(slides)), sizes)
        shift = np.cumsum(self.sizes)[slides] - np.cumsum(sizes)
        return self.rows[np.arange(len(place)) + shift[place]], place

    def pick(self, slides: np.ndarray, quotas: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """`quotas[i]` random rows of `slides[i]`, slide after slide."""
        rows, place = self.tiles(slides)
        sizes = self.sizes[slides]
        rank = np.arange(len(rows)) - (np.cumsum(sizes) - sizes)[place]
        shuffled = np.argsort(place + rng.random(len(rows)) / 2)
        return rows[np.sort(shuffled[rank < quotas[place]])]

    def one_slide_a_unit(self, rng: np.random.Generator) -> np.ndarray:
        """A random slide of each unit, the units being in random order."""
        turn = rng.permutation(len(self.unit))
        _, first = np.unique(self.unit[turn], return_index=True)
        return turn[np.sort(first)][rng.permutation(len(first))]


def layouts(*samples: Sample) -> list[Layout]:
    """Number the units of all samples together, so that a shared one has one number."""
    known = [each for each in samples if each.slides is not None]
    joint = _units([(each.slides, each.patients) for each in known]) if known else []
    units, free = iter(joint), 1 + max((each.max(initial=0) for each in joint), default=0)
    found: list[Layout] = []
    for sample in samples:
        if sample.slides is None and found and sample is samples[0]:
            found.append(found[0])  # Against itself, so no tile may be drawn on both sides.
        elif sample.slides is None:
            rows = np.arange(sample.features.shape[0])
            found.append(Layout(rows, np.ones_like(rows), free + rows, False))
            free += len(rows)
        else:
            codes, _ = pd.factorize(sample.slides, sort=True)
            _, first, sizes = np.unique(codes, return_index=True, return_counts=True)
            found.append(Layout(np.argsort(codes, kind="stable"), sizes, next(units)[first], True))
    return found


def slide_layout(sample: Sample) -> Layout:
    """For work that means nothing without slides. They come in the order of their ids."""
    if sample.slides is None:
        raise NotComputableError(
            "The tiles have no slide ids, so they cannot be pooled by slide. Add a slide_id column."
        )
    return layouts(sample)[0]


def hold_out(
    slides: Any, patients: Any = None, *, share: float = 1 / 3, seed: int = 0
) -> np.ndarray:
    """A mask of the tiles of a random `share` of the patients, or of the slides.

    A third leaves the two sets of the floor as many slides as the held-out set has.
    """
    if not 0 < share < 1:
        raise InputError(f"The share to hold out must lie between 0 and 1, not {share}.")
    given = slides if slides is not None else patients
    ids = (None, None) if given is None else _ids(slides, patients, len(given))
    if ids[0] is None:
        raise NotComputableError(
            "Slides cannot be held out without slide ids. Add a slide_id column or, if the tiles "
            "are independent, give each its own id."
        )
    (unit,) = _units([ids])
    units = np.unique(unit)
    if len(units) < 3:
        raise NotComputableError(
            f"There are too few slides to hold some out: the floor needs 2 and the held-out set 1, "
            f"each of another patient, and the cohort has {len(units)}. Add slides."
        )
    count = int(np.clip(round(share * len(units)), 1, len(units) - 2))
    return np.isin(unit, np.random.default_rng(seed).permutation(units)[:count])


def even_quotas(sizes: np.ndarray, total: int) -> np.ndarray:
    """Share `total` out as evenly as `sizes` allow."""
    if sizes.sum() <= total:
        return sizes
    ascending = np.sort(sizes)
    below = np.cumsum(ascending) - ascending
    level = ((total - below) // np.arange(len(sizes), 0, -1)).max()
    quotas = np.minimum(sizes, level)
    quotas[np.flatnonzero(sizes > level)[: total - quotas.sum()]] += 1
    return quotas


def require_one_width(sets: Mapping[str, Rows]) -> None:
    (first, width), *others = ((name, rows.shape[1]) for name, rows in sets.items())
    for name, other in others:
        if other != width:
            raise InputError(
                f"The features differ in width: {first} has {width:,} dimensions and {name} has "
                f"{other:,}. Embed both with the same encoder and pooling."
            )


def require_at_least(**settings: tuple[int, int]) -> None:
    """Each setting is given as its value and the least that it may be."""
    for name, (value, least) in settings.items():
        if not isinstance(value, int | np.integer) or value < least:
            raise InputError(f"`{name}` must be a whole number of at least {least}, not {value!r}.")


def _ids(slides: Any, patients: Any, tiles: int) -> tuple[np.ndarray | None, np.ndarray | None]:
    slides, patients = _column(slides, "`slides`", tiles), _column(patients, "`patients`", tiles)
    if patients is None:
        return None if slides is None else as_names(slides, "`slides`", tiles), None
    return (
        as_names(patients if slides is None else slides, "`slides`", tiles),
        as_names(patients.where(patients.notna(), ""), "`patients`", tiles),
    )


def _column(ids: Any, what: str, tiles: int) -> pd.Series | None:
    """None if no tile has an id."""
    if ids is None or not tiles:
        return None
    column = as_table(ids, what, tiles).iloc[:, 0].astype(object)
    column = column.mask(column.isin([""]))
    return column if column.notna().any() else None


def _units(ids: list[tuple[Any, np.ndarray | None]]) -> list[np.ndarray]:
    """Each tile's unit: slides that are linked through a patient form one.

    The first sample's slides are numbered first, so its units keep their numbers beside any other.
    """
    in_order = [np.sort(pd.unique(each)) for each, _ in ids]
    slides = pd.Index(pd.unique(np.concatenate(in_order)))
    slide = slides.get_indexer(pd.Index(np.concatenate([each for each, _ in ids])))
    named = np.concatenate([np.full(len(s), "") if p is None else p for s, p in ids])
    sizes = np.cumsum([len(each) for each, _ in ids])[:-1]
    if not (linked := named != "").any():
        return np.split(slide, sizes)

    from scipy.sparse import coo_array  # Slow to load.
    from scipy.sparse.csgraph import connected_components

    patient, patients = pd.factorize(named[linked], sort=True)
    nodes = len(slides) + len(patients)
    links = (np.ones(len(patient)), (slide[linked], len(slides) + patient))
    _, unit = connected_components(coo_array(links, shape=(nodes, nodes)), directed=False)
    return np.split(unit[slide], sizes)
