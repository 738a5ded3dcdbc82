"""Running a job: ingest, extract and analyse what the store lacks, then write the report."""

import hashlib
import json
import os
import platform
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path
from typing import Any

import pandas as pd

from histogauge.cluster.compute import Compute
from histogauge.encoders.catalogue import CATALOGUE
from histogauge.encoders.references import GAUSSIAN_SEEDS
from histogauge.encoders.resolve import resolve
from histogauge.errors import InputError
from histogauge.report.page import DEFAULT_OUT, check_destination, write_report
from histogauge.stages import ingest
from histogauge.stages.extract import Extracted, fill
from histogauge.stages.importing import import_features
from histogauge.stages.monitoring import monitored, publish_scores
from histogauge.stages.progress import step
from histogauge.stages.stored import StoredCohort
from histogauge.store.results import list_runs, load_run, mark_latest, save_run
from histogauge.store.store import Location, Store
from histogauge.study.code import code_digest
from histogauge.study.job import Job
from histogauge.study.job_files import JobSource, load_job
from histogauge.study.opening import open_study
from histogauge.study.plan import Plan, features_only, make_plan, measurements_needed
from histogauge.study.plan_training import refuse_unfit
from histogauge.study.study import Study
from histogauge.study.trials import train
from histogauge.tiles.sources import Source

_LIBRARIES = (
    "histogauge", "numpy", "pandas", "peft", "pillow", "pylance", "ray", "scikit-image",
    "scikit-learn", "scipy", "timm", "torch", "torchvision", "transformers",
)  # fmt: skip


@dataclass(frozen=True)
class Outcome:
    run: str
    store: str
    report: Path | str  # text, if it is on an object store
    reused: bool  # the store held these results already
    embedded: int  # feature vectors made by this call
    results: pd.DataFrame = field(repr=False)


def plan(
    job: JobSource,
    overrides: Iterable[str] = (),
    *,
    store: Location = None,
    address: str | None = None,
) -> Plan:
    """Validate a job, and say what running it would do."""
    loaded = load_job(job, overrides)
    return make_plan(loaded, Store(store or loaded.store), Compute(address, loaded.device))[0]


def run(
    job: JobSource,
    overrides: Iterable[str] = (),
    *,
    out: str | os.PathLike[str] = DEFAULT_OUT,
    store: Location = None,
    address: str | None = None,
) -> Outcome:
    """`job` is a file, a shipped job's name or a dict; `overrides` are 'KEY=VALUE' texts."""
    loaded = load_job(job, overrides)
    opened, compute = Store(store or loaded.store), Compute(address, loaded.device)
    planned, sources = _sound_plan(loaded, opened, compute)
    check_destination(out)  # Fail now, not after hours of work.
    with monitored(opened, loaded.name):
        for choice in loaded.encoders:
            if choice.title in planned.downloads:
                with step(f"Downloading {choice.title}", "download"):
                    resolve(choice)
                refuse_unfit(loaded, choice, opened)
        _store_cohorts(loaded, sources, opened, compute)
        if any(part.tiles is None for part in planned.cohorts.values()):
            _sound_plan(loaded, opened, compute)  # Imports have only now brought their manifests.
        study, extracted = _prepare(loaded, opened, compute)
        run_id = _identify(study)
        if not (reused := run_id in list_runs(opened)):
            from histogauge.study.analyses import analyse

            rows = list(analyse(study))  # before the provenance notes the time
            save_run(opened, run_id, rows, _provenance(study, extracted))
        else:
            mark_latest(opened, run_id)
        with step("Writing the report", "report"):
            report = write_report(run_id, out=out, store=opened.uri)
        publish_scores(results := load_run(opened, run_id).results)
    embedded = sum(each.embedded for outcomes in extracted.values() for each in outcomes)
    return Outcome(run_id, opened.uri, report, reused, embedded, results)


def _sound_plan(job: Job, store: Store, compute: Compute) -> tuple[Plan, dict[str, Source]]:
    planned, sources = make_plan(job, store, compute)
    if planned.problems:
        raise InputError("\n".join(planned.problems))
    return planned, sources


def _store_cohorts(job: Job, sources: dict[str, Source], store: Store, compute: Compute) -> None:
    for name, entry in job.cohorts.items():
        if name in sources:
            ingest.store_source(sources[name], name, store, compute, False, entry.max_unreadable)
        manifest = entry.source if features_only(job, name) else None
        for encoder, path in entry.features.items():
            import_features(
                path, name, encoder, manifest=manifest, columns=entry.columns, store=store.uri
            )


def _prepare(job: Job, store: Store, compute: Compute) -> tuple[Study, dict[str, list[Extracted]]]:
    study, extracted = open_study(job, store, compute), {}
    for name, stored in study.cohorts.items():
        measured = [] if stored.cohort.about.get("imported") else measurements_needed(job)
        needed = [*study.encoders[name], *(CATALOGUE[each].on(gpu=False) for each in measured)]
        distinct = list({each.key: each for each in needed}.values())
        limit = job.cohorts[name].max_unreadable
        extracted[name] = fill(stored.cohort, distinct, store, compute, limit)
    train(study)
    return study, extracted


def _identify(study: Study) -> str:
    """Runs with one id have the same settings, features, models and code, so the same results."""
    hashed = hashlib.sha256(study.job.model_dump_json(exclude={"store", "device"}).encode())
    for name, stored in study.cohorts.items():
        keys = [each.key for each in study.encoders[name]]
        hashed.update(json.dumps([stored.cohort.about["fingerprint"], keys]).encode())
    for named in map(Path, study.job.frechet.files() if study.job.frechet else ()):
        for status in (each.stat() for each in (named, *sorted(named.rglob("*")))):
            hashed.update(b"%d %d " % (status.st_size, status.st_mtime_ns))
    tuned = (each for _, ends in study.finetuned for each in ends)
    for each in (*tuned, *study.meta_trained.values()):
        model = each.saved and [each.saved.digest, each.saved.training["best"]]
        hashed.update(json.dumps([each.trial.key, model, each.failure]).encode())
    hashed.update(code_digest().encode())
    return hashed.hexdigest()[:12]


def _narrowing(stored: StoredCohort) -> list[str]:
    if stored.rows is None:
        return []
    return [
        f"Only {len(stored.rows):,} tiles are used, for all encoders: an adapted one learnt from "
        "the slides of the others."
    ]


def _provenance(study: Study, extracted: dict[str, list[Extracted]]) -> dict[str, Any]:
    cohorts = {}
    for name, stored in study.cohorts.items():
        summary = ingest.summary(stored.cohort)
        cohorts[name] = {
            "tiles": summary.tiles,
            **summary.distinct,
            "set_aside": len(summary.set_aside),
            "without_features": {
                e.encoder: len(e.set_aside) for e in extracted[name] if e.set_aside
            },
            "notes": [*summary.notes, *_narrowing(stored)],
            "fingerprint": stored.cohort.about["fingerprint"],
            "keys": {each.name: each.key for each in study.encoders[name]},
        }
    return {
        "finished": datetime.now(UTC).isoformat(timespec="seconds"),
        "job": study.job.model_dump(mode="json"),
        "seeds": {"job": study.job.seed, "gaussian": GAUSSIAN_SEEDS},
        "cohorts": cohorts,
        "encoders": {
            each.name: {**each.about(), "reference": each.is_reference}
            for encoders in study.encoders.values()
            for each in encoders
        },
        "versions": {"python": platform.python_version()}
        | {name: metadata.version(name) for name in _LIBRARIES},
    }
