"""How a computation hands out its shards without knowing where they run."""

import os
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import lru_cache, partial
from typing import Any, Protocol, TypeVar

import numpy as np
from threadpoolctl import ThreadpoolController

Shared = TypeVar("Shared")
Shard = TypeVar("Shard")
Result = TypeVar("Result")

_MOST_THREADS = 8  # More would queue for the interpreter.


class ShardMap(Protocol):
    """Yields `work(shared, shard)` for every shard, in order.

    `shared` travels to each worker once, and its arrays arrive read-only.
    """

    def __call__(
        self, work: Callable[[Shared, Shard], Result], shared: Shared, shards: Sequence[Shard], /
    ) -> Iterator[Result]: ...


def in_process(
    work: Callable[[Shared, Shard], Result], shared: Shared, shards: Sequence[Shard], /
) -> Iterator[Result]:
    return (work(shared, shard) for shard in shards)


def on_threads(
    work: Callable[[Shared, Shard], Result], shared: Shared, shards: Sequence[Shard], /
) -> Iterator[Result]:
    """Whole shards side by side, for operations that are too short for threads to share."""
    if len(shards) < 2 or (threads := thread_count()) < 2:
        return in_process(work, shared, shards)
    with ExitStack() as undo:
        # Libraries save and restore the filters, which threads would do out of turn.
        undo.enter_context(warnings.catch_warnings())
        alone = None
        if torch := sys.modules.get("torch"):
            undo.callback(torch.set_num_threads, torch.get_num_threads())
            alone = partial(torch.set_num_threads, 1)
        undo.enter_context(blas_pools().limit(limits=1))
        pool = undo.enter_context(ThreadPoolExecutor(threads, initializer=alone))
        return iter(list(pool.map(partial(work, shared), shards)))


def thread_count() -> int:
    """How many shards `on_threads` runs at once: no more than the libraries are allowed threads."""
    allowed = [library["num_threads"] for library in blas_pools().info()]
    if torch := sys.modules.get("torch"):
        allowed.append(torch.get_num_threads())
    return min(_MOST_THREADS, *allowed or [os.cpu_count() or 1])


def blas_pools() -> ThreadpoolController:
    return _blas_pools(modules=len(sys.modules))


@lru_cache(maxsize=1)
def _blas_pools(modules: int) -> ThreadpoolController:
    """Finding them takes as long as a small shard, and only an import can add one."""
    return ThreadpoolController().select(user_api="blas")


class Rows(Protocol):
    """A feature matrix that is read a slice of rows at a time, so it need not fit in memory."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __getitem__(self, rows: Any, /) -> np.ndarray: ...


# Given training rows, the matrix under a correction fitted on those alone.
Refit = Callable[[np.ndarray], Rows]


def spans(count: int, size: int) -> list[slice]:
    """Cut `range(count)` into consecutive slices of at most `size`."""
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]
