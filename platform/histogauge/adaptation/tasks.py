"""A task as a user describes it, and the label map that gives its cohorts the same classes."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal

import pandas as pd

from histogauge.errors import InputError, listed, suggestion
from histogauge.tiles.datasets import TASKS
from histogauge.tiles.manifest import spelling_key
from histogauge.tiles.tables import TEXT


@dataclass(frozen=True)
class Task:
    __pydantic_config__ = {"extra": "forbid"}  # noqa: RUF012

    train: str = ""
    external: tuple[str, ...] | None = None
    labels: str | dict[str, str | None] | None = None  # a catalogue task's name, or a map
    without: tuple[str, ...] = ()  # classes to leave out, before or after the map
    val: tuple[str, ...] = ()  # slides, patients or centres
    test: tuple[str, ...] = ()
    split: Literal["auto", "leave-one-centre-out"] = "auto"
    separate_ids: bool = False  # the external cohorts' ids mean other slides and patients

    def completed(self, name: str) -> "Task":
        """A task that has the name of one in the catalogue takes what it lacks from there."""
        if (known := TASKS.get(name)) is None:
            return replace(self, train=self.train or name, external=self.external or ())
        external = known.tests if self.external is None and not self.train else self.external or ()
        labels = name if self.labels is None else self.labels
        return replace(self, train=self.train or known.train, external=external, labels=labels)

    @property
    def cohorts(self) -> tuple[str, ...]:
        return (self.train, *(self.external or ()))

    def classes_in(self, manifests: Mapping[str, pd.DataFrame]) -> dict[str, pd.Series]:
        """The class of each row of each cohort, missing where the row is left out."""
        spelt: dict[str, str] = {}  # Cohorts may differ in letter case; the first one's is kept.
        met: dict[str, str] = {}
        left_out, classes = set(map(spelling_key, self.without)), {}
        if self.train in (self.external or ()):
            raise InputError(f"{self.train!r} is trained on, so it is not external. Leave it out.")
        for cohort in self.cohorts:
            if (labels := manifests[cohort].get("label")) is None or labels.isna().all():
                raise InputError(f"The cohort {cohort!r} has no labels. Add a label column.")
            found = {}
            for label, target in self._mapped(labels.dropna().unique(), cohort).items():
                met |= (names := {spelling_key(each): each for each in (label, target or label)})
                if target and not names.keys() & left_out:
                    found[label] = spelt.setdefault(spelling_key(target), target)
            classes[cohort] = labels.map(found).astype(TEXT)
        mapped = self.labels if isinstance(self.labels, dict) else ()
        if unknown := [each for each in (*self.without, *mapped) if spelling_key(each) not in met]:
            instead = suggestion(unknown[0], sorted(met.values()))
            raise InputError(f"No tile has the label {listed(unknown)}. {instead}")
        return classes

    def _mapped(self, labels: list[str], cohort: str) -> dict[str, str | None]:
        given: Mapping[str, str | None]
        if isinstance(self.labels, str):
            if self.labels not in TASKS:
                raise InputError(f"No label map {self.labels!r}. {suggestion(self.labels, TASKS)}")
            # A cohort that was ingested for the task has its classes already.
            own = TASKS[self.labels].labels
            given = {**{each: each for each in own.values() if each}, **own}
        else:
            given = self.labels or {}
        targets = {spelling_key(label): target for label, target in given.items()}
        left_out = set(map(spelling_key, self.without))
        unknown = [each for each in labels if spelling_key(each) not in {*targets, *left_out}]
        if unknown and isinstance(self.labels, str):
            raise InputError(
                f"The map {self.labels!r} has no class for {listed(unknown)} of {cohort!r}. Give "
                "the task its own `labels`, or leave these out with `without`."
            )
        return {each: targets.get(spelling_key(each), each) for each in labels}
