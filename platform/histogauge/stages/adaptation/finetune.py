"""Adapting one encoder to one cohort's labels, without a job file."""

import os
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from histogauge.adaptation.settings import Strategy
from histogauge.adaptation.splits import Splitter
from histogauge.adaptation.tasks import Task
from histogauge.cluster.compute import Compute, Device
from histogauge.encoders import adapted
from histogauge.encoders.resolve import Choice, as_choice
from histogauge.errors import InputError
from histogauge.metrics.classification import Scores
from histogauge.metrics.design import Group
from histogauge.stages.adaptation import grid
from histogauge.stages.adaptation.running import chosen, run_trials
from histogauge.stages.adaptation.schema import FineTune, Training
from histogauge.stages.adaptation.testing import test_models
from histogauge.stages.extract import encoder_for
from histogauge.stages.stored import StoredCohort
from histogauge.store.store import Location
from histogauge.validation import validated


@dataclass(frozen=True)
class Adapted:
    model: str  # its folder, which names it as an encoder and for `predict`
    classes: tuple[str, ...]
    tests: dict[str, Scores]  # the cohort's own test split first
    training: dict[str, Any] = field(repr=False)
    reused: bool  # the store held the model already
    notes: list[str]


def finetune(
    cohort: str,
    encoder: Choice,
    strategy: Strategy = "linear",
    *,
    out: str | os.PathLike[str] | None = None,
    group: Group = "slide",
    centre: str = "centre",
    seed: int = 0,
    prune: bool = False,
    store: Location = None,
    device: Device = "auto",
    address: str | None = None,
    **settings: Any,
) -> Adapted:
    """`settings` are the keys of a job's task, and of its training. `out` gets a copy."""
    of_task = {each.name for each in fields(Task)} - {"train", "split"}
    task = {name: settings.pop(name) for name in of_task & settings.keys()} | {"train": cohort}
    training = vars(validated(Training, settings, "The call of finetune"))
    keys = {"tasks": {cohort: task}, "strategies": strategy, "seeds": seed, "prune": prune}
    asked = validated(FineTune, training | keys, "The call of finetune")
    if out is not None:
        _refuse_used(os.fspath(out))
    compute, (strategy,) = Compute(address, device), asked.strategies
    names = asked.tasks_among([])[cohort].cohorts
    cohorts = {name: StoredCohort.open(name, store, compute) for name in names}
    encoders = encoder_for(
        encoder, [e.cohort for e in cohorts.values()], cohorts[cohort].store, compute
    )
    base = encoders[cohort]
    if strategy not in grid.strategies_for(asked, base.name, base.library):
        raise InputError(f"{base.name} has no weights that {strategy!r} could train on images.")
    grid.refuse_unfit(base, [strategy])
    cohorts = {name: each.unseen_by([base]) for name, each in cohorts.items()}
    (split,) = grid.splits_of(asked, Splitter(group, centre, seed), grid.with_contents(cohorts), [])
    if asked.on_features(strategy) or base.transform:
        own = [e for e in (split.train, split.val, *split.tests.values()) if e.cohort == cohort]
        cohorts[cohort].narrowed(row for each in own for row in each.tiles.index).embed([base])

    candidate = grid.Candidate(as_choice(encoder), base, encoders)
    trials = list(grid.trials_for(asked, split, cohorts, [candidate], seed))
    ends = run_trials(trials, compute, prune)
    failures = [f"{each.trial.title} failed. {each.failure}" for each in ends if each.failure]
    if not (models := chosen(ends)):
        raise InputError(failures[0])
    (model,) = models
    tested = list(test_models(split, models, cohorts, lambda _, name: encoders[name], group))
    if out is not None:
        model.trial.folder.copy_to(Path(out).expanduser())
    assert model.saved
    return Adapted(
        model.trial.folder.location if out is None else str(Path(out).expanduser().resolve()),
        split.classes,
        {each.name: each.scores[base.name, strategy][0] for each in tested if each.scores},
        model.saved.training,
        not any(each.is_new for each in ends),
        [*split.notes, *(note for each in tested for note in each.notes), *failures],
    )


def _refuse_used(location: str) -> None:
    """Made at once, so that a folder that cannot be written costs no training."""
    if "://" in location or (out := Path(location).expanduser()).is_file():
        raise InputError(f"{location} is no local folder. Choose a new or empty one.")
    out.mkdir(parents=True, exist_ok=True)
    if any(out.iterdir()):
        held = "a model" if (out / adapted.RECORD).exists() else "other files"
        raise InputError(f"{out} holds {held} already. Choose a new or empty folder.")
