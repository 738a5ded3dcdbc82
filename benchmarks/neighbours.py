"""RI, MaRI and CRoMa beside croma's three calls. The target is 20x on Camelyon's shape.

croma's time grows faster than the tiles, so it is never scaled up: where it would take minutes,
both run on a thinned cohort, and only histogauge on the whole one.
"""

import json
import tempfile
from pathlib import Path

import numpy as np

import histogauge
import limits
import peers
from harness import SIZE, WHOLE_PEERS, command, pathorob_cohort, show, sized, timed
from histogauge.metrics.neighbours.cohort import arrange
from histogauge.metrics.neighbours.scan import scan
from synthetic import AWKWARD, cohort

MOST_PEER_TILES = 10_000


def published(name, dim, scale):
    manifest, features = pathorob_cohort(name, dim, scale=scale)
    scored = (manifest["subset"] != "OOD").to_numpy()
    named = manifest.rename(columns={"biological_class": "label", "medical_center": "centre"})
    table = named.loc[scored, ["label", "centre", "slide_id"]].reset_index(drop=True)
    return table.assign(tile_id=table.index.astype(str)), features[scored]


def compare(title, manifest, features, k=11, design="all", with_peer=True, further=()):
    seconds, found = timed(lambda: histogauge.robustness(features, manifest, k=k, design=design))
    peer, remark = None, ""
    if with_peer and (WHOLE_PEERS or len(manifest) <= MOST_PEER_TILES):
        croma, prepared = peers.croma_robustness(), peers.for_croma(manifest, features, design)
        peer_seconds, theirs = timed(lambda: croma(*prepared, k, design))
        gap = max(abs(getattr(found, name).value - value) for name, value in theirs.items())
        peer, remark = ("croma", peer_seconds), f"differs by {gap:.0e}"
    count, dim = features.shape
    show(
        f"RI, MaRI and CRoMa: {title}, {count:,} × {dim:,}",
        peer,
        [("Python, with intervals", seconds, remark), *further],
        limits.neighbour_scan(count**2, dim) if design == "all" else None,
    )


def as_command(manifest, features):
    with tempfile.TemporaryDirectory() as scratch:
        np.save(array := Path(scratch, "x.npy"), features)
        manifest.to_csv(table := Path(scratch, "m.csv"), index=False)
        line = ["robustness", "--features", array, "--manifest", table, "--k", 11, "--json"]
        seconds, printed, peak = command(*line)
    return "command", seconds, f"RI {json.loads(printed)['ri']:.3f}; {peak / 1e9:.2f} GB"


def scan_beside_product(manifest, features):
    (count, dim), tiles = features.shape, arrange(manifest)
    seconds, _ = timed(lambda: scan(features, tiles, 11, device="cpu"))
    # Every block of rows costs the same, so some stand for all.
    part = features[: count if WHOLE_PEERS else min(count, 4096)].copy()
    blocks = np.array_split(part, -(-len(part) // 2048))
    product, _ = timed(lambda: [(block @ features.T).shape for block in blocks])
    product *= count / len(part)
    scaled = "" if len(part) == count else f", scaled from {len(part):,} rows"
    show(
        f"The neighbour scan, {count:,} × {dim:,}",
        (f"one N × N × D product in NumPy{scaled}", product),
        [("scan", seconds, f"{seconds / product:.2f} of the product; the target is 0.9")],
        limits.neighbour_scan(count**2, dim),
    )


def main():
    histogauge.robustness(*reversed(cohort(200, AWKWARD["6 dimensions"])))  # Loads torch.
    tiles = sized(800, 2600)
    for title, shape in AWKWARD.items():
        compare(title, *cohort(tiles, shape))
    # 325 quartets, which would keep croma for minutes.
    paired = cohort(tiles, AWKWARD["26 centres"])
    compare("26 centres, paired", *paired, k=5, design="paired", with_peer=False)
    compare("TCGA 4×4, paired", *published("tcga_4x4.csv", 256, sized(1 / 4, 1)), 61, "paired")

    if not WHOLE_PEERS:
        thinned = published("camelyon.csv", 2048, min(1 / 5, sized(1 / 20, 1)))
        compare("Camelyon thinned", *thinned)
    camelyon = published("camelyon.csv", 2048, sized(1 / 5, 1))
    further = [as_command(*camelyon)]
    if SIZE == "large":  # Each way of calling it takes minutes, and all are the same scan.
        count, dim = camelyon[1].shape
        title = f"RI, MaRI and CRoMa: Camelyon, {count:,} × {dim:,}"
        show(title, None, further, limits.neighbour_scan(count**2, dim))
        return
    compare("Camelyon", *camelyon, with_peer=WHOLE_PEERS, further=further)
    scan_beside_product(*camelyon)


if __name__ == "__main__":
    main()
