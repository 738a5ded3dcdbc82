"""Where work runs: in this process when it is small, otherwise on Ray."""

import os
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import cached_property, partial
from types import ModuleType
from typing import Any, Literal, TypeVar, get_args

from histogauge.cluster import session
from histogauge.errors import InputError
from histogauge.metrics.shards import ShardMap, in_process, on_threads

Device = Literal["auto", "cpu", "cuda"]
Shard = TypeVar("Shard")
Result = TypeVar("Result")

# About what it takes to start Ray and its first workers.
RAY_START_SECONDS = 15


@dataclass(frozen=True)
class Compute:
    """`address` is a cluster's, or 'local' to use an embedded Ray however small the work."""

    address: str | None = None
    device: Device = "auto"

    def __post_init__(self) -> None:
        if self.device not in ("auto", "cpu", "cuda"):
            raise InputError(f"The device is 'auto', 'cpu' or 'cuda', not {self.device!r}.")

    @property
    def _cluster(self) -> str | None:
        joined = "auto" if session.joined_by_user() else None
        return self.address or os.environ.get("RAY_ADDRESS") or joined

    @property
    def is_embedded(self) -> bool:
        """Whether the work stays on this machine, with or without Ray."""
        return self._cluster in (None, session.EMBEDDED)

    @cached_property
    def gpu(self) -> bool:
        device = self.device if self.device != "auto" else _meaning_of_auto()
        if device == "cpu":
            return False
        if self.is_embedded:
            from histogauge.metrics.tensors import pick_device

            return pick_device(device).type == "cuda"
        if device == "cuda":
            return True
        capacity = self._capacity()
        return capacity.can_have(capacity.Need(cpus=1, gpus=1), embedded=False)

    def connect(self) -> None:
        session.connect(self._cluster)

    def _capacity(self) -> ModuleType:
        self.connect()
        from histogauge.cluster import capacity

        return capacity

    @contextmanager
    def demand(self, cpus: float, gpus: float, workers: int = 1, memory: int = 0) -> Iterator[None]:
        """Wraps Ray work that cannot start until it has so many workers of this shape.

        Raises InputError if they can never be had, and says so while they are waited for.
        """
        capacity = self._capacity()
        capacity.require(need := capacity.Need(cpus, gpus, workers, memory), self.is_embedded)
        with nullcontext() if self.is_embedded else capacity.announcing_waits(need):
            yield

    @property
    def cpus(self) -> int:
        """Of this process."""
        has_affinity = hasattr(os, "sched_getaffinity")
        return len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1

    @property
    def torch_device(self) -> str:
        return "cuda" if self.gpu else "cpu"

    def uses_ray(self, seconds: float) -> bool:
        """`seconds` is a rough estimate of the work on a laptop."""
        return self._cluster is not None or seconds > RAY_START_SECONDS

    def shard_map(self, seconds: float, gpu: bool = False, *, threads: bool = False) -> ShardMap:
        """With `threads`, shards that stay in this process run side by side on its CPUs."""
        if self.uses_ray(seconds):
            return partial(self._on_tasks, gpu=gpu)
        return on_threads if threads and not gpu else in_process

    def _on_tasks(
        self, work: Callable[[Any, Any], Any], shared: Any, shards: Sequence[Any], /, *, gpu: bool
    ) -> Iterator[Any]:
        with self.demand(cpus=1, gpus=int(gpu)):
            from histogauge.cluster.tasks import on_tasks

            yield from on_tasks(work, shared, shards, gpu)

    def stream(
        self,
        make_worker: Callable[[int], Callable[[Shard], Result]],
        shards: Sequence[Shard],
        *,
        seconds: float,
        gpu: bool = False,
        memory: int = 0,
        shards_at_once: int = 1,
        stage: str = "extract",
    ) -> Generator[Result, None, None]:
        """Results in any order, from workers that are made once and told their number of CPUs.

        `memory` is what one worker holds, in bytes. On Ray, `shards_at_once` threads call it.
        """
        if not self.uses_ray(seconds):
            yield from map(make_worker(self.cpus), shards)
            return
        self.connect()
        from histogauge.cluster.actors import on_actors
        from histogauge.cluster.pools import Pool

        pool = Pool(len(shards), gpu, memory, not self.is_embedded, shards_at_once)
        with self.demand(**vars(pool.need)):
            yield from on_actors(make_worker, shards, pool, stage)


def _meaning_of_auto() -> str:
    if (device := os.environ.get("HISTOGAUGE_DEVICE") or "auto") not in get_args(Device):
        raise InputError(f"HISTOGAUGE_DEVICE is 'auto', 'cpu' or 'cuda', not {device!r}.")
    return device
