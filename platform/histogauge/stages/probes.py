"""The analyses that train or cluster on features: centre prediction, shortcuts, clustering."""

from typing import Any

import numpy as np
import pandas as pd

from histogauge.cluster.compute import Compute, Device
from histogauge.metrics import centre_prediction as prediction
from histogauge.metrics import clustering as clusters
from histogauge.metrics import shortcut as shortcuts
from histogauge.metrics.design import Group, independent_units, quartets, scorable
from histogauge.metrics.rows import RefitWithin, Selection
from histogauge.metrics.shards import Rows
from histogauge.stages.corrected_files import load_with_refit
from histogauge.stages.features import Features, load_features
from histogauge.stages.fitting import centres_of
from histogauge.stages.progress import tracked
from histogauge.tiles.columns import column_for
from histogauge.tiles.manifest import Table


def _within(features: Features, rows: np.ndarray) -> tuple[Rows, RefitWithin | None]:
    return Selection(features.matrix, rows), features.refit and RefitWithin(features.refit, rows)


def _labelled(features: Features, centre: str, group: Group) -> tuple[pd.DataFrame, np.ndarray]:
    """The rows with features, a label and a centre; their `slide_id` is the independent unit."""
    manifest, _ = scorable(features.manifest, column_for(centre, features.manifest.columns))
    manifest = manifest[features.usable[manifest["row"]]].reset_index(drop=True)
    return manifest.assign(slide_id=independent_units(manifest, group)), manifest["row"].to_numpy()


def centre_prediction(
    features: Any = None,
    manifest: Table | None = None,
    *,
    group: Group = "slide",
    centre: str = "centre",
    seed: int = 0,
    device: Device = "auto",
    address: str | None = None,
    **where: Any,
) -> prediction.CentrePrediction:
    """How well a linear model tells the centre on held-out slides. `where`: see `robustness`."""
    loaded = load_with_refit(features, manifest, device=device, address=address, **where)
    rows = loaded.distinct_rows()
    if (column := column_for(centre, loaded.manifest.columns)) in loaded.manifest:
        known = loaded.manifest[column].notna().to_numpy()[rows]
        rows = rows[known] if known.any() else rows
    tiles = loaded.manifest.iloc[rows]
    groups = prediction.fold_groups(tiles) if group == "slide" else independent_units(tiles, group)
    matrix, refit = _within(loaded, rows)
    shard_map = Compute(address).shard_map(float(np.prod(matrix.shape)) / 2e7, threads=True)
    return prediction.centre_prediction(
        matrix,
        centres_of(tiles, centre),
        groups,
        refit=refit,
        seed=seed,
        shard_map=tracked(shard_map, f"Centre prediction: {loaded.name}"),
    )


def shortcut(
    features: Any = None,
    manifest: Table | None = None,
    *,
    repeats: int = 20,
    group: Group = "slide",
    centre: str = "centre",
    seed: int = 0,
    device: Device = "auto",
    address: str | None = None,
    **where: Any,
) -> shortcuts.Shortcut:
    """APD and nIPD: what a probe loses as label and centre go together in its training set."""
    loaded = load_with_refit(features, manifest, device=device, address=address, **where)
    tiles, rows = _labelled(loaded, centre, group)
    matrix, refit = _within(loaded, rows)
    seconds = repeats * min(len(rows), 20_000) * matrix.shape[1] / 2e7
    shard_map = tracked(Compute(address).shard_map(seconds), f"Shortcuts: {loaded.name}")
    return shortcuts.shortcut(
        matrix, tiles, repeats=repeats, seed=seed, refit=refit, shard_map=shard_map
    )


def clustering(
    features: Any = None,
    manifest: Table | None = None,
    *,
    group: Group = "slide",
    centre: str = "centre",
    seed: int = 0,
    device: Device = "auto",
    address: str | None = None,
    **where: Any,
) -> clusters.Clustering:
    """Whether tiles cluster by label (+1) or by centre (−1)."""
    loaded = load_features(features, manifest, device=device, address=address, **where).unseen()
    tiles, rows = _labelled(loaded, centre, group)
    # A lone quartet is a single shard, which Ray could not speed up.
    seconds = sum(len(each.rows) for each in quartets(tiles)[1:]) / 1500
    shard_map = tracked(Compute(address).shard_map(seconds), f"Clustering: {loaded.name}")
    return clusters.clustering(_within(loaded, rows)[0], tiles, seed=seed, shard_map=shard_map)
