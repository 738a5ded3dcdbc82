"""Baseline and Baseline++ episodes beside a plain PyTorch loop over them. The target is 40x.

Features are synthetic, which changes no timing. It needs neither Ray nor Lance, so a GPU host can
run `PYTHONPATH=platform python benchmarks/fewshot.py --device cuda`.
"""

import argparse
import runpy
from functools import partial
from pathlib import Path

import numpy as np
import torch

import limits
from harness import peer_sized, show, timed
from histogauge.adaptation.episode_predictions import predict
from histogauge.adaptation.episodes import draw_episodes
from histogauge.adaptation.heads import STEPS, random_start
from histogauge.metrics.tensors import pick_device

WAYS = 4
TESTS = Path(__file__).parents[1] / "tests"
plain_logits = runpy.run_path(str(TESTS / "plain_heads.py"))["plain_logits"]

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--device", default="cpu")
parser.add_argument("--dim", type=int, default=1024)
parser.add_argument("--shots", type=int, nargs="+", default=[1, 5, 10])
parser.add_argument("--episodes", type=int, default=1000)
options = parser.parse_args()
device = str(pick_device(options.device))

rng = np.random.default_rng(0)
labels = rng.integers(8, size=5000)
features = 0.15 * rng.normal(size=(8, options.dim))[labels] + rng.normal(size=(5000, options.dim))
features = features.astype(np.float32)


def plain(episodes, method, count=None):
    stored = torch.from_numpy(features).to(device)
    given = []
    for number, (support, query) in enumerate(
        zip(episodes.support[:count], episodes.query, strict=False)
    ):
        start = random_start(0, [number], WAYS, options.dim)[0].to(device)
        logits = plain_logits(method, stored[support], stored[query.ravel()], start)
        given.append(logits.argmax(-1).view(query.shape))
    return torch.stack(given).cpu().numpy()


def batched(episodes, method):
    return predict(features, episodes, [method], device=device)[method]


for shots in options.shots:
    draw = partial(draw_episodes, labels, None, ways=WAYS, shots=shots, queries=15, seed=0)
    for method in ("baseline", "baseline++"):
        for warm_up in (plain, batched):
            warm_up(draw(count=2), method)
        episodes = draw(count=options.episodes)
        seconds, ours = timed(partial(batched, episodes, method))
        made = peer_sized(100, 1000, options.episodes)
        peer_seconds, theirs = timed(partial(plain, episodes, method, made))
        each, ours = peer_seconds / made, ours[:made]
        scaled = "" if made == options.episodes else f", scaled from {made:,}"
        multiply_adds = options.episodes * STEPS * 2 * WAYS * WAYS * shots * options.dim
        show(
            f"{method}, {options.episodes:,} {shots}-shot episodes, {options.dim} wide, {device}",
            (f"a loop over episodes ({1000 * each:.1f} ms each){scaled}", each * options.episodes),
            [
                (
                    "histogauge",
                    seconds,
                    f"{(ours != theirs).sum()} of {ours.size:,} predictions differ",
                )
            ],
            None if "cuda" in device else limits.products(multiply_adds, "the steps' products"),
        )
