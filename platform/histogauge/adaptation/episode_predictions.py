"""Running few-shot heads over the episodes of a feature matrix, a shard of episodes at a time."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil

import numpy as np
import torch

from histogauge.adaptation import heads
from histogauge.adaptation.episodes import Episodes
from histogauge.metrics.shards import Rows, ShardMap, in_process, on_threads, spans, thread_count

_EPISODES_A_SHARD = {"cpu": 250, "cuda": 1000}
# A head reads its support 200 times, so on a CPU a batch of episodes should stay in the cache.
_CACHED_VALUES = 2**20

_DIRECT = {"knn": heads.knn, "protonet": heads.protonet, "matchingnet": heads.matchingnet}
_FITTED = {"baseline": heads.baseline, "baseline++": heads.baseline_plus}


def classify(
    method: str, support: torch.Tensor, query: torch.Tensor, seed: int = 0, first: int = 0
) -> torch.Tensor:
    """The way that each query is given, as (episodes, Q). `first` numbers the first episode."""
    if method in _DIRECT:
        return _DIRECT[method](support, query).argmax(-1)
    count, ways, _, width = support.shape
    start = heads.random_start(seed, range(first, first + count), ways, width)
    return _FITTED[method](support, query, start.to(support)).argmax(-1)


@dataclass(frozen=True)
class _Work:
    matrix: np.ndarray
    episodes: Episodes
    methods: Sequence[str]
    seed: int
    device: str


def predict(
    matrix: Rows,
    episodes: Episodes,
    methods: Sequence[str],
    *,
    seed: int = 0,
    device: str = "cpu",
    shard_map: ShardMap = in_process,
) -> dict[str, np.ndarray]:
    """For each method, the way given to each query, in the shape of `episodes.query`."""
    used = episodes.tiles()
    among_used = Episodes(*(used.searchsorted(each) for each in (episodes.support, episodes.query)))
    work = _Work(matrix[used], among_used, methods, seed, device)
    shards = spans(len(episodes), _EPISODES_A_SHARD[torch.device(device).type])
    given = np.concatenate(list(shard_map(_predict_shard, work, shards)), axis=1)
    return dict(zip(methods, given.reshape(-1, *episodes.query.shape), strict=True))


def _predict_shard(work: _Work, shard: slice) -> np.ndarray:
    """Ways as (methods, episodes, Q)."""
    if work.device != "cpu":
        return _predict_batch(work, shard)
    _, ways, shots = work.episodes.support.shape
    # Beside its support, an episode holds weights, gradients and Adam's two moments.
    cached = max(16, _CACHED_VALUES // (ways * (shots + 4) * work.matrix.shape[1]))
    count, threads = shard.stop - shard.start, thread_count()
    size = ceil(count / (threads * ceil(count / cached / threads)))
    batches = [slice(shard.start + e.start, shard.start + e.stop) for e in spans(count, size)]
    return np.concatenate(list(on_threads(_predict_batch, work, batches)), axis=1)


@torch.no_grad()
def _predict_batch(work: _Work, batch: slice) -> np.ndarray:
    support, query = (
        torch.from_numpy(work.matrix[each[batch]]).to(work.device, torch.float32)
        for each in (work.episodes.support, work.episodes.query)
    )
    given = [
        classify(m, support, query.flatten(1, 2), work.seed, batch.start) for m in work.methods
    ]
    return torch.stack(given).cpu().numpy()
