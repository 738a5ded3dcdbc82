"""The schema of a job file. docs/jobs.md describes every key."""

import json
from contextlib import suppress
from dataclasses import dataclass, field, fields
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from histogauge.adaptation.splits import Splitter
from histogauge.cluster.compute import Device
from histogauge.encoders.spec import EncoderChoice
from histogauge.errors import InputError, suggestion
from histogauge.metrics.design import Group
from histogauge.stages.adaptation.schema import FineTune
from histogauge.stages.encoder_names import catalogue_name, is_among
from histogauge.stages.ingest import MAX_UNREADABLE
from histogauge.stages.recipes import Recipe
from histogauge.stages.robustness import Design
from histogauge.store.store import checked_name
from histogauge.study.job_fewshot import FewShot
from histogauge.study.job_frechet import Frechet
from histogauge.tiles.sources import Options

Analysis = Literal[
    "robustness", "corrections", "centre_prediction", "axis_shares", "shortcut", "clustering"
]
Positive = Annotated[int, Field(ge=1)]


def _as_cohort(given: Any) -> Any:
    return {"source": given} if isinstance(given, str) else given or {}


def _on_or_off(given: Any) -> Any:
    """`true` runs an analysis with its defaults, and `false` leaves it out."""
    switch = str(given).lower() if isinstance(given, str | bool) else None
    return {"true": {}, "yes": {}, "false": None, "no": None}.get(switch or "", given)


def _as_encoder(given: Any) -> Any:
    """A job file's values arrive as text, and no schema gives a constructor's arguments a type."""
    if isinstance(given, dict) and isinstance(given.get("arguments"), dict):
        return given | {"arguments": _typed(given["arguments"])}
    return {"model": given} if isinstance(given, str) else given


def _typed(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _typed(each) for key, each in value.items()}
    if isinstance(value, list):
        return [_typed(each) for each in value]
    with suppress(ValueError):
        return json.loads(value.lower()) if isinstance(value, str) else value
    return value


def _as_recipe(given: Any) -> Any:
    if isinstance(given, str):
        return {"combat": True} if given.lower() == "combat" else {"remove": [given]}
    if isinstance(given, dict) and isinstance(given.get("remove"), str):
        return given | {"remove": [given["remove"]]}
    return given


_Switch = BeforeValidator(_on_or_off)
# Unlike in `stages.lists`, these hold no numbers, and `false` empties them.
_Listed = BeforeValidator(lambda given: [given] if isinstance(given, str) else given or [])


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


@dataclass(frozen=True)
class CohortEntry(Options):
    """Without a `source` or `features`, the cohort must be in the store already."""

    source: str | None = None
    features: dict[str, str] = field(default_factory=dict)  # encoder name → file or folder
    max_unreadable: Annotated[float, Field(ge=0, le=1)] = MAX_UNREADABLE
    k: Positive | None = None
    design: Design | None = None
    analyses: Annotated[tuple[Analysis, ...] | None, _Listed] = None  # by default, all of the job's

    def options(self) -> Options:
        return Options(**{each.name: getattr(self, each.name) for each in fields(Options)})


class Robustness(Section):
    k: Positive | None = None
    design: Design | None = None


class Shortcut(Section):
    repeats: Positive = 20


CohortName = Annotated[str, AfterValidator(lambda name: checked_name(name, "a cohort"))]
Reference = Literal["gaussian", "colour", "core42", "core42-macenko"]


class Job(Section):
    name: str = "study"
    description: str = ""
    cohorts: dict[CohortName, Annotated[CohortEntry, BeforeValidator(_as_cohort)]] = Field(
        min_length=1
    )
    encoders: Annotated[list[Annotated[EncoderChoice, BeforeValidator(_as_encoder)]], _Listed] = []
    references: Annotated[list[Reference], _Listed] = ["gaussian", "colour"]
    group: Group = "slide"
    centre: str = "centre"
    robustness: Annotated[Robustness | None, _Switch] = Robustness()
    corrections: Annotated[list[Annotated[Recipe, BeforeValidator(_as_recipe)]], _Listed] = []
    centre_prediction: bool = False
    axis_shares: bool = False
    shortcut: Annotated[Shortcut | None, _Switch] = None
    clustering: bool = False
    frechet: Annotated[Frechet | None, _Switch] = None
    fewshot: Annotated[FewShot | None, _Switch] = None
    finetune: Annotated[FineTune | None, _Switch] = None
    cost: bool = False
    seed: Annotated[int, Field(ge=0)] = 0
    device: Device = "auto"
    store: str | None = None

    @model_validator(mode="after")
    def _sections_name_what_is_there(self) -> Self:
        helpers = self.frechet.helper_cohorts() if self.frechet else []
        reference = self.frechet and self.frechet.reference
        named = {
            "frechet": [*helpers, *([reference] if reference else [])],
            "fewshot": self.fewshot.cohorts_named() if self.fewshot else [],
            "finetune": self._finetuned_cohorts(),
        }
        for section, names in named.items():
            for name in (each for each in names if each not in self.cohorts):
                raise InputError(
                    f"{section} names no cohort {name!r}. {suggestion(name, self.cohorts)}"
                )
        if self.frechet and (reference in helpers or self.cohorts.keys() <= set(helpers)):
            raise InputError("frechet needs a reference that is not generated, decoded or rated.")
        known = [each.title for each in self.encoders]
        known += [name for entry in self.cohorts.values() for name in entry.features]
        for name in self.finetune.encoders_named() if self.finetune else ():
            if not is_among(name, known):
                raise InputError(f"finetune names no encoder {name!r}. {suggestion(name, known)}")
        if self.fewshot and not self.fewshot.tested(self.real_cohorts()):
            raise InputError(
                "fewshot has no cohort to test on but those of meta-training. Add one."
            )
        if self.cost and not (self.finetune or self.fewshot):
            raise InputError("`cost` measures what `finetune` or `fewshot` asks for. Add one.")
        return self

    def _finetuned_cohorts(self) -> list[str]:
        tasks = self.finetune.tasks_among(self.real_cohorts()) if self.finetune else {}
        return [name for task in tasks.values() for name in task.cohorts]

    @property
    def splitter(self) -> Splitter:
        return Splitter(self.group, self.centre, self.seed)

    def choices(self, cohort: str, has_images: bool) -> list[EncoderChoice]:
        """The job's encoders, the cohort's own features, then the references that it can have."""
        tested = self.fewshot.tested(self.real_cohorts()) if self.fewshot else []
        if self.analyses(cohort) or cohort in tested:
            references = [name for name in self.references if has_images or name == "gaussian"]
        else:  # A probe on noise is no use: the report gives the accuracy of chance.
            is_probed = has_images and cohort in self._finetuned_cohorts()
            references = [name for name in self.references if is_probed and name != "gaussian"]
        named = {each.title for each in self.encoders}
        imported = [name for name in self.cohorts[cohort].features if name not in named]
        taken = {*imported, *(each.name or catalogue_name(each.model) for each in self.encoders)}
        further = [*imported, *(name for name in references if name not in taken)]
        return [*self.encoders, *map(EncoderChoice, further)]

    def real_cohorts(self) -> list[str]:
        helpers = self.frechet.helper_cohorts() if self.frechet else []
        return [name for name in self.cohorts if name not in helpers]

    def analyses(self, cohort: str | None = None) -> list[str]:
        """Those that the job asks for, in the order in which they run."""
        allowed = self.cohorts[cohort].analyses if cohort else None
        if allowed is None and self.frechet and cohort in self.frechet.helper_cohorts():
            return []
        asked = (name for name in get_args(Analysis) if getattr(self, name))
        return [name for name in asked if allowed is None or name in allowed]
