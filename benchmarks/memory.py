"""Memory of the neighbour metrics on a large cohort. The target is under 2 GB a worker."""

import tempfile
from pathlib import Path

import numpy as np

import limits
from harness import HISTOGAUGE, SIZE, show, watched
from synthetic import Shape, cohort

TILES = 20_000 if SIZE == "small" else 200_000


def main():
    manifest, features = cohort(TILES, Shape(centres=5, labels=4, slides=400))
    with tempfile.TemporaryDirectory() as scratch:
        np.save(array := Path(scratch, "x.npy"), features)
        manifest.to_csv(table := Path(scratch, "m.csv"), index=False)
        line = ["robustness", "--features", array, "--manifest", table, "--k", 11]
        seconds, together, (own, *workers) = watched(HISTOGAUGE, *line, "--device", "cpu")
    worker = f"largest worker {max(workers) / 1e9:.2f} GB; " if workers else ""
    remark = f"{worker}the command {own / 1e9:.2f} GB; all {together / 1e9:.2f} GB; target 2 each"
    show(
        f"RI, MaRI and CRoMa, {TILES:,} × {features.shape[1]}",
        None,
        [("command", seconds, remark)],
        limits.neighbour_scan(TILES**2, features.shape[1]),
    )


if __name__ == "__main__":
    main()
