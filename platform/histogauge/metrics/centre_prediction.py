"""How well a linear model tells a tile's centre from its features, on slides it has not seen."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedGroupKFold

from histogauge.errors import NotComputableError, listed
from histogauge.metrics.corrections.moments import Moments
from histogauge.metrics.estimate import Estimate, deletion_groups, jackknife
from histogauge.metrics.inputs import as_names, as_rows
from histogauge.metrics.rows import VALUES_IN_CACHE, Selection, pieces
from histogauge.metrics.shards import Refit, Rows, ShardMap, blas_pools, on_threads

FOLDS = 5
MOST_ITERATIONS = 1000
# A slide counts twice, as tested and as trained on, but the jackknife deletes it only from the
# predictions. Where there is little signal that shows half of the variance.
TRAINING_ALLOWANCE = 2**0.5
TCGA_PATIENT = r"^(TCGA-[0-9A-Za-z]{2}-[0-9A-Za-z]{4})"


@dataclass(frozen=True)
class CentrePrediction:
    """Accuracies pool all held-out tiles; `auc` averages over a fold's centres, then over folds.

    `reflected_auc` is PathoROB's, which counts a fold below 0.5 as 1 − AUC. Noise therefore scores
    above 0.5 on it, so it has no fixed no-signal level. `no_signal_accuracy` is the largest
    centre's share of the tiles, the most that a blind guess can expect.
    """

    accuracy: Estimate
    balanced_accuracy: Estimate
    auc: Estimate
    reflected_auc: Estimate
    no_signal_accuracy: float
    no_signal_balanced_accuracy: float
    no_signal_auc: float
    rows: int
    groups: int
    centres: int


def centre_prediction(
    features: Any,
    centres: Any,
    groups: Any,
    *,
    refit: Refit | None = None,
    seed: int = 0,
    shard_map: ShardMap = on_threads,
) -> CentrePrediction:
    """Cross-validate logistic regression on standardised features; a group stays in one fold.

    `refit` takes a fold's training positions, and returns all rows as corrected by a fit on those
    alone. The intervals leave groups out of the held-out predictions, without training again, and
    are widened by √2 to allow for that.

    After ComBat the AUC can lie far below 0.5: the fit subtracts the training slides' own quirks
    from their centre's held-out slides, which then point away from it.
    """
    rows = as_rows(features)
    count = rows.shape[0]
    names, codes = np.unique(as_names(centres, "`centres`", count), return_inverse=True)
    groups = as_names(groups, "`groups`", count)
    folds = grouped_folds(names[codes], groups, seed)
    chances = list(shard_map(_held_out_chances, (rows, codes, refit), folds))

    deleted = deletion_groups(pd.Series(groups))
    hits, tiles = np.zeros((2, deleted.max() + 1, len(names)))
    fold_aucs = []
    for fold, chance in zip(folds, chances, strict=True):
        cells = deleted[fold], codes[fold]
        np.add.at(hits, cells, chance.argmax(axis=1) == codes[fold])
        np.add.at(tiles, cells, 1)
        fold_aucs.append(_fold_auc(chance, codes[fold], deleted[fold], len(tiles)))
    hits, tiles = _all_then_without_each(hits), _all_then_without_each(tiles)
    aucs = np.array(fold_aucs)

    def estimate(values: np.ndarray) -> Estimate:
        figures = _mean_of_defined(values)
        return jackknife(figures[0] + TRAINING_ALLOWANCE * (figures - figures[0]), within=(0, 1))

    return CentrePrediction(
        accuracy=estimate((hits.sum(axis=1) / tiles.sum(axis=1))[None]),
        balanced_accuracy=estimate(_ratio(hits, tiles).T),
        auc=estimate(aucs),
        reflected_auc=estimate(np.maximum(aucs, 1 - aucs)),
        no_signal_accuracy=float(tiles[0].max() / count),
        no_signal_balanced_accuracy=1 / len(names),
        no_signal_auc=0.5,
        rows=count,
        groups=len(np.unique(groups)),
        centres=len(names),
    )


def fold_groups(manifest: pd.DataFrame) -> np.ndarray:
    """Per row, what a fold must not split: the patient, a TCGA barcode's patient, or the slide."""
    ids = manifest.reindex(columns=["patient_id", "slide_id"]).astype("string").replace("", pd.NA)
    slides, patients = ids["slide_id"], ids["patient_id"]
    # A patient named on one tile of a slide holds for the slide's other tiles.
    patients = patients.fillna(patients.groupby(slides).transform("first"))
    patients = patients.fillna(slides.str.extract(TCGA_PATIENT, expand=False))
    groups = ("patient " + patients).fillna("slide " + slides)
    if unknown := groups.isna().sum():
        raise NotComputableError(
            f"{unknown:,} tiles have neither a slide_id nor a patient_id, so a model could be "
            "tested on a slide that it was trained on. Add one of those columns."
        )
    return groups.to_numpy(dtype=str)


def grouped_folds(centres: np.ndarray, groups: np.ndarray, seed: int = 0) -> list[np.ndarray]:
    """Each fold's held-out positions, with every centre spread evenly over the folds."""
    groups_of = pd.Series(groups).groupby(centres).nunique()
    if len(groups_of) < 2:
        raise NotComputableError(
            f"Predicting the centre takes two centres, and the tiles come from "
            f"{listed(groups_of.index) or 'none'}. Add tiles of another centre."
        )
    if (total := len(np.unique(groups))) < FOLDS or pd.Series(centres).value_counts().max() < FOLDS:
        raise NotComputableError(
            f"{len(groups):,} tiles of {total} slides or patients are too few for {FOLDS} folds. "
            "Add more slides."
        )
    splitter = StratifiedGroupKFold(FOLDS, shuffle=True, random_state=seed)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The least populated class")
        folds = [test for _, test in splitter.split(centres, centres, groups) if len(test)]

    untrained = [np.setdiff1d(groups_of.index, np.delete(centres, fold)) for fold in folds]
    if len(lone := np.unique(np.concatenate(untrained))):
        raise NotComputableError(
            f"Too few slides or patients come from {listed(lone)} to both train and test on that "
            "centre. Add slides of other patients, or leave the centre out."
        )
    if all(len(np.unique(centres[fold])) < 2 for fold in folds):
        raise NotComputableError(
            f"With only {total} slides or patients no fold holds two centres to tell apart. Add "
            "more slides."
        )
    return folds


def _held_out_chances(
    shared: tuple[Rows, np.ndarray, Refit | None], held_out: np.ndarray
) -> np.ndarray:
    """Train on the other folds; give each held-out tile's probability of every centre."""
    features, codes, refit = shared
    training = np.delete(np.arange(len(codes)), held_out)
    if refit is not None:
        features = refit(training)
    train, test = (Selection(features, rows)[:] for rows in (training, held_out))
    moments = Moments.of(train)
    train, test = _standardised(train, moments), _standardised(test, moments)
    # These thin products run twice as fast on one thread, and round alike on every worker.
    with blas_pools().limit(limits=1):
        model = LogisticRegression(max_iter=MOST_ITERATIONS).fit(train, codes[training])
        logits = model.decision_function(test).astype(np.float64)
    # In float32 sure predictions would all tie at 1.
    return softmax(logits if logits.ndim == 2 else np.c_[np.zeros(len(test)), logits], axis=1)


def _standardised(block: np.ndarray, moments: Moments) -> np.ndarray:
    scale = np.where(moments.squares > 0, moments.variance, np.inf) ** -0.5
    # A rounded mean shifts all tiles alike, which the intercept takes up.
    mean, scale = (each.astype(np.result_type(block, np.float32)) for each in (moments.mean, scale))
    is_own_copy = block.dtype == np.float32 and block.flags.owndata
    standard = block if is_own_copy else np.empty(block.shape, np.float32)
    for part in pieces(len(block), block.shape[1], VALUES_IN_CACHE):
        np.multiply(block[part] - mean, scale, out=standard[part])
    return standard


def _fold_auc(chances: np.ndarray, codes: np.ndarray, deleted: np.ndarray, size: int) -> np.ndarray:
    """The mean one-vs-rest AUC, then the same without each deletion group; NaN if undefined."""
    aucs = []
    for centre in np.unique(codes):
        own, scores = codes == centre, chances[:, centre]
        levels, level_of = np.unique(scores[own], return_inverse=True)
        positives, negatives = np.zeros((2, size, len(levels) + 1))
        np.add.at(positives, (deleted[own], level_of), 1)
        for side in ("left", "right"):  # Half a count from each side makes a tie worth a half.
            np.add.at(negatives, (deleted[~own], np.searchsorted(levels, scores[~own], side)), 0.5)
        wins = positives @ negatives.cumsum(axis=1).T
        pairs = np.outer(positives.sum(axis=1), negatives.sum(axis=1))
        aucs.append(_ratio(_pair_sums(wins), _pair_sums(pairs)))
    return _mean_of_defined(np.array(aucs))


def _pair_sums(table: np.ndarray) -> np.ndarray:
    """The sum of a group × group table, then its sum without each group's row and column."""
    return table.sum() - np.r_[0, table.sum(axis=0) + table.sum(axis=1) - table.diagonal()]


def _all_then_without_each(table: np.ndarray) -> np.ndarray:
    return np.vstack([table.sum(axis=0), table.sum(axis=0) - table])


def _ratio(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    return top / np.where(bottom > 0, bottom, np.nan)


def _mean_of_defined(values: np.ndarray) -> np.ndarray:
    return _ratio(np.nansum(values, axis=0), np.isfinite(values).sum(axis=0))
