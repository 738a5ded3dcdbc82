"""Comparing sets of features with one reference, and saying what the result means."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import pandas as pd

from histogauge.cluster.compute import Compute
from histogauge.errors import NotComputableError, listed
from histogauge.metrics import frechet
from histogauge.metrics.estimate import Estimate
from histogauge.metrics.shards import ShardMap
from histogauge.stages.features import Features
from histogauge.stages.progress import tracked
from histogauge.stages.shift.settings import Draws
from histogauge.tiles.columns import column_for

_VALUES_OF_A_SMALL_SET = 2**21


@dataclass(frozen=True)
class Comparison:
    reference: str
    test: str
    shift: frechet.Shift
    further: dict[str, float] = field(default_factory=dict)  # such as precision, or SSIM
    notes: list[str] = field(default_factory=list)

    def figures(self) -> dict[str, Estimate | float]:
        names = ("n", "slides", "distance", "floor", "ratio", "p_value")
        values = {name: getattr(self.shift, name) for name in names}
        return {name: math.nan if v is None else v for name, v in values.items()} | self.further

    @property
    def meaning(self) -> str:
        ratio, p = self.shift.ratio, self.shift.p_value
        test = (
            f"Other slides of {self.test} lie"
            if self.test == self.reference
            else f"{self.test} lies"
        )
        spread = (
            "" if math.isnan(ratio.low) else f"95% interval {ratio.low:.2f} to {ratio.high:.2f}"
        )
        evidence = ", ".join(filter(None, [spread, "" if math.isnan(p) else f"p = {p:.3f}"]))
        if self.test == self.reference:
            verdict = "this is the control, which should be near 1"
        elif p <= 0.05 or (math.isnan(p) and ratio.low > 1):
            verdict = "a shift beyond chance"
            if self.shift.draw != "matched slides":
                verdict = (
                    "a difference, but with slides unmatched it may be only that between slides"
                )
        elif ratio.high <= 2:
            verdict = "no detectable shift"
        else:
            verdict = "the slides are too few or too unlike to tell whether there is a shift"
        return (
            f"{test} {ratio.value:.2f} times as far from {self.reference} as reference "
            f"{'tiles' if self.shift.draw == 'by tile' else 'slides'} lie from each other"
            f"{f' ({evidence})' if evidence else ''}: {verdict}."
        )


# A comparison, or why it cannot be made.
Outcome = Comparison | NotComputableError


def sample_of(features: Features) -> frechet.Sample:
    """Each usable tile once."""
    rows = features.distinct_rows()
    tiles = features.manifest.iloc[rows]
    whole = len(rows) == len(features.manifest)
    matrix = features.matrix if whole else frechet.Sample(features.matrix).take(rows).features
    return frechet.Sample(matrix, tiles.get("slide_id"), tiles.get("patient_id"))


def conditions(manifest: pd.DataFrame) -> dict[str, str]:
    """The scale and the stain, where the manifest states them."""
    found = {}
    if "mpp" in manifest and manifest["mpp"].notna().any():
        found["µm per pixel"] = f"{manifest['mpp'].median():.2g}"
    if "stain" in manifest and manifest["stain"].notna().any():
        found["stain"] = ", ".join(sorted(manifest["stain"].dropna().str.upper().unique()))
    return found


@dataclass(frozen=True)
class Side:
    """One set of a comparison."""

    name: str
    sample: frechet.Sample
    conditions: Mapping[str, str]
    notes: list[str]

    @classmethod
    def of(cls, name: str, features: Features) -> "Side":
        features = features.unseen()
        known = conditions(features.manifest[features.usable])
        notes, slides = list(features.notes), features.manifest.get("slide_id")
        if slides is not None and slides.notna().any():
            if unplaced := int((features.usable & slides.isna().to_numpy()).sum()):
                notes.append(f"{unplaced:,} tiles of {name} have no slide id and are left out.")
            features = replace(features, usable=features.usable & slides.notna().to_numpy())
        return cls(name, sample_of(features), known, notes)


@dataclass(frozen=True)
class Comparer:
    draws: Draws
    compute: Compute
    seed: int = 0

    def shard_map(self, sample: frechet.Sample, sets: float) -> ShardMap:
        """For work that fits about so many Gaussians."""
        count, width = sample.features.shape
        count = min(count, self.draws.n)
        operations = sets * (count * width * min(count, width) + 10 * min(count, width) ** 3)
        gpu = self.compute.gpu
        seconds = operations / (5e12 if gpu else 2e11)
        # A small set's operations are too short for threads to share, and it takes little memory.
        is_small = sets > 0 and count * width < _VALUES_OF_A_SMALL_SET
        return tracked(self.compute.shard_map(seconds, gpu, threads=is_small), "Fréchet")

    def against(self, reference: Side, tests: list[Side]) -> dict[str, Outcome]:
        """A test set that is too small does not keep the others from their results."""
        try:
            shifts = frechet.calibrate(
                reference.sample,
                {each.name: each.sample for each in tests},
                **vars(self.draws),
                seed=self.seed,
                device=self.compute.torch_device,
                shard_map=self.shard_map(reference.sample, self.draws.repeats * (2 + len(tests))),
            )
        except NotComputableError as reason:
            if len(tests) == 1:
                return {tests[0].name: reason}
            return {each.name: self.against(reference, [each])[each.name] for each in tests}
        return {
            test.name: Comparison(
                reference.name, test.name, shift, {}, list(_notes(reference, test, shift))
            )
            for test, shift in zip(tests, shifts.values(), strict=True)
        }

    def generated(self, reference: Side, tests: list[Side]) -> dict[str, Outcome]:
        def quality(test: Side) -> dict[str, float]:
            found = frechet.precision_recall(
                reference.sample.features,
                test.sample.features,
                n=self.draws.n,
                seed=self.seed,
                device=self.compute.torch_device,
                shard_map=self.shard_map(test.sample, 30),
            )
            return {"precision": found.precision, "recall": found.recall}

        return with_further(self.against(reference, tests), tests, quality)

    def groups(self, features: Features, by: str) -> dict[tuple[str, str], Outcome]:
        """Every ordered pair of the values in a column, such as the centres."""
        column = column_for(by, features.manifest.columns)
        values = features.manifest.get(column, pd.Series(dtype=str)).astype("string")
        if values.nunique() < 2:
            raise NotComputableError(
                f"The tiles have fewer than two values of {by!r} to compare. Their columns are "
                f"{listed(features.manifest.columns, 20)}."
            )
        sides = [
            Side.of(
                name, replace(features, usable=features.usable & values.isin([name]).to_numpy(bool))
            )
            for name in sorted(values.dropna().unique())
        ]
        return {
            (side.name, test): outcome
            for side in sides
            for test, outcome in self.against(side, sides).items()
        }

    def by_slide(self, sides: list[Side], attention: frechet.Attention | None = None) -> list[Side]:
        """A row for each slide."""
        device = self.compute.torch_device
        return [
            replace(
                side,
                sample=frechet.pool_slides(
                    side.sample, attention, device=device, shard_map=self.shard_map(side.sample, 0)
                ),
            )
            for side in sides
        ]

    def by_attention(
        self, sides: list[Side], reference: Features, file: str | Path | None, label: str
    ) -> list[Side]:
        """Slides that attention is trained on lie further apart, so they leave the comparison."""
        if file:
            return self.by_slide(sides, frechet.Attention.load(file))
        column = column_for(label, reference.manifest.columns)
        tiles = reference.manifest.reindex(columns=["slide_id", "patient_id", column])
        tiles = tiles[reference.usable].dropna(subset=["slide_id", column])
        if tiles.empty:
            raise NotComputableError(
                f"Attention is trained on slide labels, and the reference has no slides with a "
                f"{label!r}. Add them, give a file of attention weights, or pool by the mean."
            )
        slides = (
            tiles.drop_duplicates("slide_id")
            .sort_values("slide_id")
            .sample(frac=1, random_state=self.seed)
        )
        taught = slides[slides.groupby(column).cumcount() % 3 == 0]
        training = reference.manifest.index.isin(
            tiles.index[tiles["slide_id"].isin(taught["slide_id"])]
        )
        lesson = replace(reference, usable=training)
        attention = frechet.train_attention(
            sample_of(lesson),
            reference.manifest[column].iloc[lesson.distinct_rows()],
            seed=self.seed,
            device="auto" if self.compute.gpu else "cpu",
        )

        def untaught(side: Side) -> Side:
            ids = pd.DataFrame(
                {"slide_id": side.sample.slides, "patient_id": side.sample.patients},
                index=range(side.sample.features.shape[0]),
            )
            seen = ids.isin({name: taught[name].dropna().tolist() for name in ids}).any(axis=1)
            return replace(side, sample=side.sample.take(~seen.to_numpy()))

        return self.by_slide(list(map(untaught, sides)), attention)


def with_further(
    outcomes: dict[str, Outcome], tests: list[Side], figures: Callable[[Side], dict[str, float]]
) -> dict[str, Outcome]:
    for test in tests:
        if isinstance(outcome := outcomes[test.name], Comparison):
            outcomes[test.name] = replace(outcome, further=figures(test))
    return outcomes


def _notes(reference: Side, test: Side, shift: frechet.Shift) -> Iterator[str]:
    yield from dict.fromkeys([*reference.notes, *test.notes])
    for what, ours in reference.conditions.items():
        if (theirs := test.conditions.get(what, ours)) != ours:
            yield f"{reference.name} and {test.name} differ in {what}: {ours} against {theirs}."
    if shift.draw == "by tile":
        yield "Without slide ids the draws are by tile, which understates the floor."
    elif shift.draw == "matched tiles":
        yield "Only tile counts are matched, so unequal numbers of slides move the ratio from 1."
