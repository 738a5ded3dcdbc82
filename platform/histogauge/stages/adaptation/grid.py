"""From what is asked to trials: encoder × strategy × task × seed × the settings searched."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from histogauge.adaptation.settings import Strategy
from histogauge.adaptation.splits import Part, Split, Splitter
from histogauge.encoders.resolve import pinned_choice
from histogauge.encoders.spec import Encoder, EncoderChoice
from histogauge.errors import InputError
from histogauge.stages.adaptation.lessons import Labelled, Shelf
from histogauge.stages.adaptation.schema import FineTune
from histogauge.stages.adaptation.trial import Trial
from histogauge.stages.stored import StoredCohort
from histogauge.store.features import FeatureTable


@dataclass(frozen=True)
class Candidate:
    choice: EncoderChoice
    encoder: Encoder
    namesakes: Mapping[str, Encoder]  # as each cohort has it

    @cached_property
    def base(self) -> EncoderChoice | None:
        if self.encoder.library == "imported":
            return None
        return replace(pinned_choice(self.choice, self.encoder), name=None)


def splits_of(
    asked: FineTune, splitter: Splitter, manifests: Mapping[str, pd.DataFrame], real: Sequence[str]
) -> Iterator[Split]:
    for name, task in asked.tasks_among(real).items():
        try:
            yield from splitter.splits(name, task, manifests)
        except InputError as problem:
            raise InputError(f"Task {name!r}: {problem}") from None


def with_contents(cohorts: Mapping[str, StoredCohort]) -> dict[str, pd.DataFrame]:
    return {name: each.manifest.assign(content=each.contents) for name, each in cohorts.items()}


def strategies_for(asked: FineTune, name: str, library: str) -> list[Strategy]:
    """Measurements and imported features can only get a probe; a measurement always does."""
    probes = [each for each in asked.strategies if asked.on_features(each)]
    if library in ("measurement", "noise"):
        return probes if library == "measurement" else []
    possible = probes if library == "imported" else asked.strategies
    return [each for each in possible if asked.takes(each, name)]


def refuse_unfit(encoder: Encoder, strategies: Sequence[str]) -> None:
    """Needs the architecture alone, and not its weights."""
    if {"lora", "partial"} & set(strategies):
        from histogauge.adaptation import anatomy
        from histogauge.encoders.loading import skeleton

        model = skeleton(encoder)
        if "lora" in strategies:
            anatomy.lora_targets(model, encoder.name)
        if "partial" in strategies:
            anatomy.output_half(model, encoder.name)


def usable_rows(stored: StoredCohort, encoder: Encoder) -> np.ndarray:
    """All but those that the encoder is known to have failed on."""
    found = FeatureTable(stored.store, encoder.key).look_up(stored.contents)
    return found.usable | found.missing


def trials_for(
    asked: FineTune,
    split: Split,
    cohorts: Mapping[str, StoredCohort],
    candidates: Sequence[Candidate],
    seed: int,
) -> Iterator[Trial]:
    """Probes need their features to be there."""
    stored = cohorts[split.train.cohort]
    lessons: dict[bytes, Labelled] = {}  # Most encoders can use the same tiles.
    for candidate in candidates:
        encoder = candidate.encoder
        if not (strategies := strategies_for(asked, encoder.name, encoder.library)):
            continue
        if "linear" in strategies:
            _refuse_other_widths(split, cohorts, candidate)
        usable = usable_rows(stored, encoder)
        if (lesson := lessons.get(usable.tobytes())) is None:
            lesson = lessons[usable.tobytes()] = _lesson(split, stored, usable, encoder.name)
        for strategy in strategies:
            gpus = 0 if asked.on_features(strategy) else asked.training(strategy).gpus or 1
            for cell in asked.cells(strategy, seed, len(split.train.tiles)):
                for settings in cell:
                    if gpus > min(settings.batch_for(len(split.train.tiles)), len(split.val.tiles)):
                        raise InputError(f"{split.name} has too few tiles for {gpus:g} GPUs.")
                    yield Trial(stored.store, candidate.base, encoder, settings, lesson, gpus)


def _refuse_other_widths(
    split: Split, cohorts: Mapping[str, StoredCohort], candidate: Candidate
) -> None:
    """Imported features are matched by their name alone."""

    def width(cohort: str, encoder: Encoder) -> int:
        stored = cohorts[cohort]
        return FeatureTable(stored.store, encoder.key).look_up(stored.contents).width

    own, trained_on = candidate.encoder, split.train.cohort
    for cohort in (part.cohort for part in split.tests.values()):
        if (other := candidate.namesakes.get(cohort, own)).key != own.key:
            ours, theirs = width(trained_on, own), width(cohort, other)
            if ours and theirs and ours != theirs:
                raise InputError(
                    f"{own.name} has {ours:,} dimensions in {trained_on!r} and {theirs:,} in "
                    f"{cohort!r}, so a probe cannot be tested there. Import features of one "
                    "encoder and pooling, or give them different names."
                )


def _lesson(split: Split, stored: StoredCohort, usable: np.ndarray, encoder: str) -> Labelled:
    def kept(part: Part) -> Part:
        tiles = part.tiles[usable[part.tiles.index]]
        if tiles["class"].nunique() < len(split.classes):
            raise InputError(f"{encoder} can use no tile of some class of {split.name}.")
        return replace(part, tiles=tiles)

    train, val = kept(split.train), kept(split.val)
    taught, held = (Shelf.of(stored, each.tiles.index.to_numpy()) for each in (train, val))
    return Labelled(split.name, taught, held, split.classes, train.labels, val.labels)
