import threading
import warnings

import pytest
import torch

from histogauge.metrics import shards


def threads_allowed():
    return torch.get_num_threads(), [each["num_threads"] for each in shards.blas_pools().info()]


@pytest.fixture(autouse=True)
def two_threads(monkeypatch):
    monkeypatch.setattr(shards, "thread_count", lambda: 2)


def test_shards_run_side_by_side_on_one_thread_each_and_come_in_order():
    def work(meeting, shard):
        meeting.wait(timeout=30)
        return shard, threads_allowed()

    before = threads_allowed()
    alone = 1, [1] * len(before[1])
    found = shards.on_threads(work, threading.Barrier(2), range(6))
    assert list(found) == [(shard, alone) for shard in range(6)]
    assert threads_allowed() == before


def test_a_failed_shard_leaves_the_process_as_it_was():
    def work(_, shard):
        warnings.simplefilter("error", BytesWarning)
        raise KeyError(shard)

    before = threads_allowed(), list(warnings.filters)
    with pytest.raises(KeyError, match="0"):
        shards.on_threads(work, None, range(4))
    assert (threads_allowed(), warnings.filters) == before
