"""The Fréchet distance and its calibration, beside torch-fidelity.

A loop over torch-fidelity makes the same call again and again, so a few calls stand for all.
"""

import numpy as np

import histogauge
import limits
import peers
from harness import SIZE, peer_sized, show, sized, timed
from synthetic import AWKWARD, Shape, cohort


def one_distance(title, features):
    (a, b), peer = np.array_split(features, 2), peers.fidelity_distance()
    peer_seconds, expected = timed(lambda: peer(a, b), 2)
    seconds, found = timed(lambda: histogauge.frechet_distance(a, b), 2)
    show(
        f"One Fréchet distance{title}, {len(a):,} × {a.shape[1]:,} a side",
        ("torch-fidelity", peer_seconds),
        [("Python", seconds, f"differs by {abs(found / expected - 1):.0e}")],
        limits.covariances(len(features), a.shape[1]),
    )


def beside_loop(title, features, n, repeats, comparisons, floors, ours):
    calls, peer = repeats * (comparisons + floors), peers.fidelity_distance()
    made = peer_sized(3, 1 if features.shape[1] > 1000 else 10, calls)
    seconds, _ = timed(lambda: [peer(features[:n], features[-n:]) for _ in range(made)])
    scaled = "" if made == calls else f", scaled from {made}"
    name, limit = limits.covariances(n, features.shape[1])
    show(
        f"{title}, {repeats} repeats of {n:,} × {features.shape[1]:,} a set",
        (f"torch-fidelity, {calls:,} calls{scaled}", seconds * calls / made),
        ours,
        (name, limit * repeats * (comparisons + 2 * floors)),
    )


def ratio(title, manifest, features, repeats):
    first = (manifest["centre"].astype(int) % 2 == 0).to_numpy()
    sides = {"manifest_a": manifest[first], "manifest_b": manifest[~first], "repeats": repeats}
    a, b = features[first], features[~first]
    plain, _ = timed(lambda: histogauge.frechet(a, b, permutations=0, **sides))
    seconds, found = timed(lambda: histogauge.frechet(a, b, **sides))
    ours = [
        ("Python, with an interval", plain, f"ratio {found.shift.ratio.value:.2f}"),
        ("with a p-value too", seconds, ""),
    ]
    beside_loop(f"Fréchet ratio{title}", features, found.shift.n, repeats, 1, 1, ours)


def matrix(manifest, features, repeats):
    seconds, found = timed(
        lambda: histogauge.frechet_matrix(
            features, manifest=manifest, repeats=repeats, permutations=0
        )
    )
    n, centres = round(np.median([each.shift.n for each in found.values()])), manifest["centre"]
    ours = [("Python, with intervals", seconds, f"{len(found)} comparisons")]
    title = f"Fréchet matrix of {centres.nunique()} centres"
    beside_loop(title, features, n, repeats, len(found), centres.nunique(), ours)


def main():
    histogauge.frechet_distance(*np.split(cohort(200, Shape(dim=4))[1], 2))  # Loads torch.
    manifest, features = cohort(sized(8000, 50_000), Shape(dim=512 if SIZE == "small" else 1536))
    one_distance("", features)
    ratio("", manifest, features, 5)
    for title, shape in AWKWARD.items():
        manifest, features = cohort(sized(800, 4000), shape)
        if shape.centres > 2:
            few = manifest["centre"].astype(int) < sized(4, 26)
            matrix(manifest[few], features[few], 2)
        elif shape.dim < 1000 or SIZE != "small":  # The peer takes seconds however few the rows.
            ratio(f": {title}", manifest, features, 5)


if __name__ == "__main__":
    main()
