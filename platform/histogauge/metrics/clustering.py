"""PathoROB's clustering score: do a quartet's tiles cluster by label (+1) or by centre (−1)?"""

from dataclasses import dataclass
from operator import call
from statistics import median_low

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.preprocessing import normalize

from histogauge.metrics.design import quartets
from histogauge.metrics.estimate import Estimate, deletion_groups, jackknife
from histogauge.metrics.kmeans import KMeans
from histogauge.metrics.shards import Rows, ShardMap, in_process, on_threads

MOST_CLUSTERS = 30
SEARCH_STARTS = 20
SEARCH_SETTLED = 0.001
TRIALS = 50
TRIAL_STARTS = 5
TRIAL_BATCHES = 10


@dataclass(frozen=True)
class QuartetClustering:
    """`clusters` is the K that the silhouette chose."""

    name: str
    rows: int
    clusters: int
    score: float


@dataclass(frozen=True)
class Clustering:
    """`score` is the mean over quartets.

    Its interval is a delete-a-slide jackknife with the clusters held as found, so it leaves out
    the chance that other slides would cluster another way. It is NaN without slide ids.
    """

    score: Estimate
    quartets: tuple[QuartetClustering, ...]

    @property
    def usual_clusters(self) -> int:
        return median_low(each.clusters for each in self.quartets)


@dataclass(frozen=True)
class _Cohort:
    features: Rows
    labels: np.ndarray
    centres: np.ndarray
    groups: np.ndarray


def clustering(
    features: Rows, manifest: pd.DataFrame, *, seed: int = 0, shard_map: ShardMap = in_process
) -> Clustering:
    """Cluster each quartet, and score agreement with labels minus agreement with centres."""
    subsets = quartets(manifest)
    groups = np.zeros(len(manifest), dtype=np.intp)
    if "slide_id" in manifest:
        scored = np.unique(np.concatenate([subset.rows for subset in subsets]))
        groups[scored] = deletion_groups(manifest["slide_id"].iloc[scored])
    labels, centres = (pd.factorize(manifest[column])[0] for column in ("label", "centre"))
    seeds = np.random.SeedSequence(seed).spawn(len(subsets))
    shards = [(subset.rows, own_seed) for subset, own_seed in zip(subsets, seeds, strict=True)]
    found = list(shard_map(_score_quartet, _Cohort(features, labels, centres, groups), shards))
    return Clustering(
        jackknife(np.mean([scores for _, scores in found], axis=0), within=(-1, 1)),
        tuple(
            QuartetClustering(subset.name, len(subset.rows), k, float(scores[0]))
            for subset, (k, scores) in zip(subsets, found, strict=True)
        ),
    )


def _score_quartet(
    cohort: _Cohort, shard: tuple[np.ndarray, np.random.SeedSequence]
) -> tuple[int, np.ndarray]:
    """The chosen K, and the score followed by its value with each group of slides left out."""
    rows, seed = shard
    unit_rows = normalize(np.asarray(cohort.features[rows], dtype=np.float32))
    kmeans, rng = KMeans(unit_rows), np.random.default_rng(seed)

    def draw(k: int, starts: int) -> np.ndarray:
        return np.array([rng.choice(len(rows), k, replace=False) for _ in range(starts)])

    def silhouette(starts: np.ndarray) -> float:
        clusters, inertia = kmeans.run(starts, SEARCH_SETTLED)
        return cosine_silhouette(unit_rows, clusters[inertia.argmin()])

    def agreement(clusters: np.ndarray, codes: np.ndarray) -> np.ndarray:
        tables = np.zeros((cohort.groups.max() + 1, clusters.max() + 1, 2))
        np.add.at(tables, (cohort.groups[rows], clusters, np.sign(codes - codes.min())), 1)
        total = tables.sum(axis=0, keepdims=True)
        return adjusted_rand(np.concatenate([total, total - tables]))

    def trial_scores(starts: np.ndarray) -> list[np.ndarray]:
        clusters, inertia = kmeans.run(starts)
        best = inertia.reshape(-1, TRIAL_STARTS).argmin(axis=1)
        return [
            agreement(found, cohort.labels[rows]) - agreement(found, cohort.centres[rows])
            for found in clusters[best + TRIAL_STARTS * np.arange(len(best))]
        ]

    candidates = range(2, min(MOST_CLUSTERS, len(rows) - 1) + 1)
    starts = [draw(k, SEARCH_STARTS) for k in candidates]
    k = candidates[np.argmax(list(on_threads(call, silhouette, starts)))]
    batches = np.split(draw(k, TRIALS * TRIAL_STARTS), TRIAL_BATCHES)
    return k, np.concatenate(list(on_threads(call, trial_scores, batches))).mean(axis=0)


def cosine_silhouette(unit_rows: np.ndarray, clusters: np.ndarray) -> float:
    """The mean silhouette, from cluster sums; −1 when there is only one cluster."""
    _, clusters, sizes = np.unique(clusters, return_inverse=True, return_counts=True)
    if len(sizes) < 2:
        return -1.0
    own = clusters, np.arange(len(clusters))
    sums = sparse.csr_array((np.ones(len(clusters), dtype=unit_rows.dtype), own)) @ unit_rows
    distances = np.maximum(sizes[:, None] - sums @ unit_rows.T, 0)
    # A row of zeros is at distance 1 from everything, but not from itself.
    inside = (distances[own] - ~unit_rows.any(axis=1)) / np.maximum(sizes[clusters] - 1, 1)
    distances[own] = np.inf
    outside = (distances / sizes[:, None]).min(axis=0)
    widths = (outside - inside) / np.maximum(np.maximum(inside, outside), 1e-12)
    return float(np.mean(widths * (sizes[clusters] > 1)))


def adjusted_rand(tables: np.ndarray) -> np.ndarray:
    """The adjusted Rand index of each contingency table in a stack."""

    def pairs(counts: np.ndarray) -> np.ndarray:
        return (counts * (counts - 1) / 2).reshape(len(tables), -1).sum(axis=1)

    first, second = pairs(tables.sum(axis=1)), pairs(tables.sum(axis=2))
    chance = first * second / np.maximum(pairs(tables.sum(axis=(1, 2))), 1)
    room = (first + second) / 2 - chance
    return np.divide(pairs(tables) - chance, room, out=np.ones(len(tables)), where=room > 0)
