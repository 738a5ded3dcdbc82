"""The device, the matrix product and the selection that torch computations here use."""

from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

import numpy as np
import torch

from histogauge.errors import InputError

_VALUES_A_THREAD = 2**18


def pick_device(name: str = "auto") -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if name.startswith("cuda") and not torch.cuda.is_available():
        raise InputError("The device 'cuda' was asked for, but torch sees no GPU. Use 'cpu'.")
    return torch.device(name)


@cache
def onednn_pays() -> bool:
    """MKL, torch's default, leaves AVX-512 unused on AMD. Elsewhere it is the faster of the two."""
    is_wide = (
        torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"
    )
    about = Path("/proc/cpuinfo")
    return is_wide and about.exists() and b"AuthenticAMD" in about.read_bytes()


def row_products(left: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
    """`left @ right.T` in float32."""
    if left.is_cpu and onednn_pays():
        return torch.ops.mkldnn._linear_pointwise(left, right, None, "none", [], "")
    return left @ right.T


def largest(block: torch.Tensor, count: int) -> tuple[torch.Tensor, torch.Tensor]:
    """The `count` largest values of each row, in any order, and their columns."""
    partial = block.is_cpu and len(block) and 0 < count < block.shape[1]
    # NumPy's selection slows down among equal values, as when one slide masks most of a block.
    if not partial or np.isneginf(block.numpy()[::61]).mean() > 0.2:
        return block.topk(count, sorted=False)

    def select(rows: np.ndarray) -> np.ndarray:
        # Vectorised, and so three times as fast as torch's on one core.
        return np.argpartition(rows, -count, axis=1)[:, -count:]

    values = block.contiguous()
    if (threads := min(torch.get_num_threads(), block.numel() // _VALUES_A_THREAD)) > 1:
        with ThreadPoolExecutor(threads) as pool:
            found = np.concatenate(list(pool.map(select, np.array_split(values.numpy(), threads))))
    else:
        found = np.ascontiguousarray(select(values.numpy()))
    columns = torch.from_numpy(found)
    return values.gather(1, columns), columns


def nth_largest(block: torch.Tensor, n: int) -> torch.Tensor:
    """Of each row, counting from 1."""
    if not block.is_cpu:
        return block.topk(n, sorted=False).values.amin(1)
    values = block.numpy().copy(order="C")
    values.partition(-n, axis=1)
    return torch.from_numpy(values[:, -n].copy())


def exceeding(block: torch.Tensor, bar: torch.Tensor, most: int) -> tuple[torch.Tensor, ...] | None:
    """The rows, ascending, and columns of the entries above their row's bar; None past `most`."""
    if not block.is_cpu:
        above = block > bar[:, None]
        # A sum would first copy the whole mask as int64, so some rows stand for all.
        return above.nonzero(as_tuple=True) if 61 * above[::61].sum() <= most else None
    # NumPy takes a quarter of torch's time, if the mask is read in the order of its memory.
    mask = block.numpy() > bar.numpy()[:, None]
    if np.count_nonzero(mask) > most:
        return None
    if mask.flags.c_contiguous:
        rows, columns = np.divmod(np.flatnonzero(mask), mask.shape[1])
    else:
        columns, rows = np.divmod(np.flatnonzero(mask.T), len(mask))
        order = rows.astype(np.min_scalar_type(len(mask))).argsort(kind="stable")
        rows, columns = rows[order], columns[order]
    return torch.from_numpy(rows), torch.from_numpy(columns)
