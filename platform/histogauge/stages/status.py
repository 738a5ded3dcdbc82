"""What a store holds, and how the runs that write to it go."""

from typing import Any

import pandas as pd

from histogauge.stages.importing import imported_encoder, imported_names
from histogauge.stages.ingest import summary
from histogauge.stages.narration import run_in_words
from histogauge.store.cohorts import Cohort
from histogauge.store.features import FeatureTable
from histogauge.store.heartbeats import list_heartbeats
from histogauge.store.models import list_models
from histogauge.store.results import list_runs, load_run
from histogauge.store.store import Location, Store


def status(store: Location = None, *, brief: bool = False) -> dict[str, Any]:
    """The progress of recent runs; unless `brief`, which reads no table, also what is stored."""
    opened = Store(store)
    progress = [each | {"summary": _summary(each)} for each in list_heartbeats(opened)]
    if brief:
        return {"store": opened.uri, "progress": progress}
    runs = [
        {"run": run, "name": each["job"]["name"], "finished": each["finished"]}
        for run, each in list_runs(opened).items()
    ]
    held = {"cohorts": _cohorts(opened), "models": list_models(opened), "runs": runs}
    return {"store": opened.uri, "progress": progress, **held}


def _summary(beat: dict[str, Any]) -> str:
    match beat["state"]:
        case "finished":
            return f"finished at {beat['updated']}"
        case "failed":
            return f"failed at {beat['updated']}. {beat['reason']}"
        case "silent":
            return f"silent since {beat['updated']}, so probably killed. {run_in_words(beat)}"
        case "waiting":
            return f"waiting for resources. {run_in_words(beat)}"
    return f"running. {run_in_words(beat)}"


def _cohorts(opened: Store) -> dict[str, dict[str, Any]]:
    """How far each is embedded by each encoder."""
    tables = {key: FeatureTable(opened, key) for key in opened.tables_in("features")}
    cohorts = {}
    for name in opened.tables_in("tiles"):
        if (cohort := Cohort.find(opened, name)) is None:
            continue
        facts, contents = summary(cohort), cohort.contents.dropna()
        imported = (imported_encoder(opened, name, each) for each in imported_names(opened, name))
        current = {each.key for each in imported if each}
        features = []
        for key, table in tables.items():
            about = table.about()
            embedded = int(table.look_up(contents).usable.sum())
            if embedded and (about.get("library") != "imported" or key in current):
                settings = {each: about.get(each) for each in ("pooling", "precision", "transform")}
                features.append(
                    {"encoder": about["name"], "key": key, "tiles": embedded, **settings}
                )
        cohorts[name] = {
            "tiles": facts.tiles,
            **facts.distinct,
            "set_aside": facts.set_aside,
            "features": sorted(
                features, key=lambda each: (each["encoder"], each["transform"] or "")
            ),
        }
    return cohorts


def load_results(run: str | None = None, *, store: Location = None) -> pd.DataFrame:
    """The result rows of a run, by its id or its job's name; by default the latest."""
    return load_run(Store(store), run).results
