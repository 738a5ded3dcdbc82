"""One pass over a cohort's images: workers embed and write shards, and the driver commits them."""

import threading
import time
from contextlib import closing
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from histogauge.cluster import telemetry
from histogauge.cluster.compute import Compute
from histogauge.encoders.extractor import Extractor, seconds_a_tile
from histogauge.encoders.spec import Encoder
from histogauge.errors import InputError
from histogauge.metrics.shards import spans
from histogauge.stages.progress import bar
from histogauge.store.cohorts import Cohort, read_tiles
from histogauge.store.features import Appender, FeatureTable
from histogauge.store.store import Fragments, Store

_SHARD_SECONDS = 4
_SHARD_TILES = (32, 4096)
_SHARD_PIXELS = 2**28
# Each becomes a fragment, and every commit lists them all: past this, shards grow instead.
_MANY_SHARDS = 10_000


class Lack(NamedTuple):
    """Which of a cohort's distinct images an encoder is to embed."""

    encoder: Encoder
    images: np.ndarray
    version: Any  # of the feature table, which holds none of them; None if there was no table


class _Shard(NamedTuple):
    positions: np.ndarray
    wanted: np.ndarray
    pixels: int


class _Done(NamedTuple):
    tiles: int
    fragments: list[Fragments]  # for each encoder
    set_aside: int
    input_seconds: float
    compute_seconds: float
    gpu_bytes: int


def weight_bytes(encoders: list[Encoder]) -> int:
    """A network that sees tiles under several transforms is loaded once."""
    return sum({each.network_key: each.weight_bytes for each in encoders}.values())


def embed(cohort: Cohort, lacks: list[Lack], store: Store, compute: Compute) -> None:
    encoders = [each.encoder for each in lacks]
    if cohort.about.get("imported"):
        raise InputError(
            f"The cohort {cohort.name!r} holds imported features and no images, so "
            f"{encoders[0].name} cannot embed it. Ingest its tiles under another name."
        )
    tables = [FeatureTable(store, each.key) for each in encoders]
    for encoder, table in zip(encoders, tables, strict=True):
        about = {"name": encoder.name, "weights": encoder.weights, **encoder.identity()}
        table.create(about, exact=not encoder.is_network)

    wanted = np.stack([each.images for each in lacks], axis=1)
    rows = wanted.any(axis=1)
    positions, wanted = cohort.images.index.to_numpy()[rows], wanted[rows]
    gpu = any(each.is_network for each in encoders) and compute.gpu
    cost = float(wanted.mean(axis=0) @ [seconds_a_tile(each) for each in encoders])
    results = compute.stream(
        partial(_Worker, cohort.dataset, encoders, tables, "cuda" if gpu else "cpu"),
        _shards(positions, cohort.pixels()[positions], wanted, cost, gpu),
        seconds=cost * len(positions) / 2,
        gpu=gpu,
        # Weights may be held twice on a CPU, the second time packed for oneDNN.
        memory=2**30 + 2 * weight_bytes(encoders),
        shards_at_once=2 if gpu else 1,
    )
    names = list(dict.fromkeys(each.name for each in encoders))
    title = f"{cohort.name} × {names[0]}" + (f" +{len(names) - 1}" if names[1:] else "")
    appenders = [Appender(table, each.version) for table, each in zip(tables, lacks, strict=True)]
    with (
        _Commits(appenders) as commits,
        closing(results),
        bar(title, len(positions), "tiles", stage="extract") as advance,
    ):
        for done in results:
            commits.add(done.fragments)
            advance(done.tiles)
            telemetry.worked("extract", done.input_seconds, done.compute_seconds, done.gpu_bytes)
            telemetry.count("tiles_set_aside", "extract", done.set_aside)
    for table in tables:
        store.sweep(table.name)


def _shards(
    positions: np.ndarray, pixels: np.ndarray, wanted: np.ndarray, cost: float, gpu: bool
) -> list[_Shard]:
    """`cost` is one core's seconds for a tile."""
    # A GPU wants long shards, but there must be enough of them for every GPU.
    ideal = max(len(positions) / 64, 512) if gpu else _SHARD_SECONDS / cost
    size = np.clip(max(ideal, len(positions) / _MANY_SHARDS), *_SHARD_TILES)
    return [
        _Shard(positions[part], wanted[part], int(pixels[part].max()))
        for part in spans(len(positions), max(1, int(min(size, _SHARD_PIXELS / pixels.mean()))))
    ]


class _Worker:
    """Two threads may call it: one then writes and reads shards while the other has the models."""

    def __init__(
        self,
        tiles: Any,
        encoders: list[Encoder],
        tables: list[FeatureTable],
        device: str,
        cpus: int,
    ) -> None:
        self._tiles, self._tables = tiles, tables
        self._extractor = Extractor(encoders, device, cpus)
        self._models_free = threading.Lock()
        self._free_since = 0.0

    def __call__(self, shard: _Shard) -> _Done:
        asked = time.perf_counter()
        tiles = read_tiles(self._tiles, shard.positions, ["content", "image"])
        with self._models_free:
            start = time.perf_counter()
            idle = start - max(asked, self._free_since)
            results = self._extractor.embed(tiles.pop("image"), shard.wanted, shard.pixels)
            decoding, self._free_since = self._extractor.decode_seconds, time.perf_counter()
            computing = self._free_since - start - decoding
        return _Done(
            tiles=len(shard.positions),
            fragments=[
                table.write(tiles["content"], result.vectors, result.problems)
                for table, result in zip(self._tables, results, strict=True)
            ],
            set_aside=len({row for result in results for row in result.problems}),
            input_seconds=idle + decoding,
            compute_seconds=computing,
            gpu_bytes=self._extractor.peak_gpu_bytes(),
        )


class _Commits:
    """Only the driver commits, and only what a finished shard reports: a retry adds no row twice.

    Every commit rewrites the table's list of fragments, so commits thin out as a run goes on,
    leaving at most about 1% of its time uncommitted.
    """

    def __init__(self, appenders: list[Appender]) -> None:
        self._waiting: dict[Appender, list[Any]] = {each: [] for each in appenders}
        self._start = self._last = time.monotonic()

    def __enter__(self) -> "_Commits":
        return self

    def add(self, fragments: list[Fragments]) -> None:
        for waiting, more in zip(self._waiting.values(), fragments, strict=True):
            waiting += more
        if time.monotonic() - self._last >= (self._last - self._start) / 100:
            self._commit()

    def __exit__(self, *_: object) -> None:
        self._commit()

    def _commit(self) -> None:
        for appender in self._waiting:
            ready, self._waiting[appender] = self._waiting[appender], []
            appender.commit(ready)
        self._last = time.monotonic()
