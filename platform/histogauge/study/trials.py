"""The trials of a study: its fine-tuning grid, and the episodic training of its encoders."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from histogauge.adaptation.protocol import META_TRAINED
from histogauge.adaptation.settings import Settings
from histogauge.adaptation.splits import Split
from histogauge.encoders.spec import Encoder
from histogauge.stages.adaptation import grid
from histogauge.stages.adaptation.lessons import InEpisodes, Shelf, Syllabus
from histogauge.stages.adaptation.running import run_trials
from histogauge.stages.adaptation.trial import Trial
from histogauge.study.study import Study


@dataclass
class Trials:
    by_split: list[tuple[Split, list[Trial]]] = field(default_factory=list)
    # By the encoder's name, the method and the shots.
    episodic: dict[tuple[str, str, int], Trial] = field(default_factory=dict)

    def __iter__(self) -> Iterator[Trial]:
        for _, trials in self.by_split:
            yield from trials
        yield from self.episodic.values()


def trials_of(study: Study) -> Trials:
    job, found = study.job, Trials()
    if asked := job.finetune:
        manifests = grid.with_contents(study.cohorts)
        for split in grid.splits_of(asked, job.splitter, manifests, job.real_cohorts()):
            candidates = _candidates(study, split.train.cohort)
            trials = grid.trials_for(asked, split, study.cohorts, candidates, job.seed)
            found.by_split.append((split, list(trials)))
    if job.fewshot and job.fewshot.meta_training:
        found.episodic = dict(_episodic(study))
    return found


def train(study: Study) -> None:
    """All trials share one queue, so that no worker idles between two tasks."""
    trials, asked = trials_of(study), study.job.finetune
    ends = iter(run_trials(list(trials), study.compute, bool(asked and asked.prune)))
    study.finetuned = [(split, [next(ends) for _ in own]) for split, own in trials.by_split]
    study.meta_trained = dict(zip(trials.episodic, ends, strict=True))


def _candidates(study: Study, cohort: str) -> list[grid.Candidate]:
    has_images = not study.cohorts[cohort].cohort.about.get("imported")
    pairs = zip(study.job.choices(cohort, has_images), study.encoders[cohort], strict=True)

    def namesakes(name: str) -> dict[str, Encoder]:
        return {each: found for each in study.cohorts if (found := study.namesake(name, each))}

    return [grid.Candidate(choice, each, namesakes(each.name)) for choice, each in pairs]


def _episodic(study: Study) -> Iterator[tuple[tuple[str, str, int], Trial]]:
    job, asked = study.job, study.job.fewshot
    assert asked and asked.meta_training
    training = asked.meta_training
    cohorts = study.cohorts[training.train], study.cohorts[training.validate]
    settings = Settings("full", job.seed, training.learning_rate)
    lengths = training.episodes, training.validate_every, training.validation_episodes
    for candidate in _candidates(study, training.train):
        if not (encoder := candidate.encoder).is_network:
            continue
        train, val = (
            asked.pool(each.manifest, job.group, each.contents, grid.usable_rows(each, encoder))
            for each in cohorts
        )
        shelves = Shelf.of(cohorts[0], train.rows), Shelf.of(cohorts[1], val.rows)
        for method in (each for each in asked.methods if each in META_TRAINED):
            for shots in asked.shots:
                syllabus = Syllabus(method, asked.ways, shots, asked.queries, *lengths)
                lesson = InEpisodes(training.title(shots), *shelves, syllabus, (train, val))
                trial = Trial(cohorts[0].store, candidate.base, encoder, settings, lesson, gpus=1)
                yield (encoder.name, method, shots), trial
