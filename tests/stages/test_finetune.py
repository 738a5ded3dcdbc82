import json
import shutil
import zipfile
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from PIL import Image, ImageChops
from safetensors.numpy import load_file

import histogauge
from cohorts import write_encoder, write_tiles
from histogauge import InputError
from histogauge.adaptation.steps import Stepper
from histogauge.encoders.resolve import resolve

TASK = {"val": ["S0-0", "S1-0"], "test": ["S0-1", "S0-2", "S1-1", "S1-2"]}
SHORT = {"learning_rate": 0.01, "epochs": 2, "min_steps": 20, "device": "cpu"}
CHANCES = ["p(L0)", "p(L1)"]


def write_easy_tiles(folder, **shape):
    """One label is also greener, which an encoder with random weights learns in a few steps."""
    manifest = write_tiles(folder, **shape)
    for file in folder.glob("*/*/L1/*.png"):
        with Image.open(file) as tile:
            ImageChops.add(tile, Image.new("RGB", tile.size, (0, 70, 0))).save(file)
    return manifest


@pytest.fixture(scope="module")
def lab(tmp_path_factory, tiny_encoder):
    """A store with a cohort of 10 slides and an external one, and two models trained there."""
    folder = tmp_path_factory.mktemp("lab")
    store, tiles = folder / "store", write_easy_tiles(folder / "own", slides=5)
    histogauge.ingest(tiles, "own", store=store)
    histogauge.ingest(write_easy_tiles(folder / "other", seed=1), "other", store=store)
    asked = TASK | SHORT | {"external": "other", "separate_ids": True, "store": store}
    models = {
        each: histogauge.finetune("own", tiny_encoder, each, out=folder / each, **asked)
        for each in ("linear", "lora")
    }
    return SimpleNamespace(store=store, tiles=tiles, asked=asked, **models)


@pytest.mark.parametrize("strategy", ["linear", "lora"])
def test_a_model_predicts_what_it_was_scored_on(lab, strategy):
    result = getattr(lab, strategy)
    assert result.classes == ("L0", "L1") and list(result.tests) == ["own (test)", "other"]
    stored = histogauge.predict(result.model, cohort="own", store=lab.store)
    tested = stored[stored["slide_id"].isin(TASK["test"])]
    scores = result.tests["own (test)"]
    confusion = pd.crosstab(tested["label"], tested["prediction"]).to_numpy()
    assert scores.confusion.tolist() == confusion.tolist()
    assert scores.accuracy.value > 0.75 and scores.accuracy.low <= scores.accuracy.value

    fresh = histogauge.predict(Path(result.model), lab.tiles)
    assert fresh["tile_id"].tolist() == stored["tile_id"].tolist()
    assert fresh[CHANCES].to_numpy() == pytest.approx(stored[CHANCES].to_numpy(), abs=1e-5)


def test_a_model_that_the_store_holds_is_not_trained_again(lab, tiny_encoder):
    again = histogauge.finetune("own", tiny_encoder, "lora", **lab.asked)
    assert (lab.lora.reused, again.reused) == (False, True)
    assert again.training == lab.lora.training and again.model.startswith(str(lab.store))


def test_an_interrupted_call_resumes_to_the_same_model(lab, tiny_encoder, tmp_path, monkeypatch):
    taken, take = [], Stepper.step

    def step(stepper, images, share, course, number):
        taken.append(number)
        if len(taken) == 13:
            raise KeyboardInterrupt
        return take(stepper, images, share, course, number)

    monkeypatch.setattr(Stepper, "step", step)
    histogauge.ingest(lab.tiles, "own", store=tmp_path)
    asked = TASK | SHORT | {"store": tmp_path}
    with pytest.raises(KeyboardInterrupt):
        histogauge.finetune("own", tiny_encoder, "lora", **asked)
    model = histogauge.finetune("own", tiny_encoder, "lora", **asked).model
    assert taken == [*range(13), *range(10, 20)]
    # The tensors' file is named by its content, and no checkpoint is left.
    resumed, whole = ({file.name for file in Path(e).iterdir()} for e in (model, lab.lora.model))
    assert resumed == whole


def test_validation_chooses_among_the_settings_and_a_failed_one_is_noted(lab, tiny_encoder):
    searched = {"learning_rate": [1e-9, 3e-3, 1e30, 1e-8]}
    result = histogauge.finetune("own", tiny_encoder, "full", **lab.asked | searched)
    assert result.training["settings"]["learning_rate"] == 3e-3
    assert "Lower the learning rate" in result.notes[-1]


def test_the_commands_train_on_mapped_labels_and_classify_a_folder(lab, tiny_encoder, cli):
    line = ["finetune", "--cohort", "own", "--encoder", tiny_encoder, "--store", lab.store]
    line += ["--strategy", "partial", "--min-steps", 20, "--epochs", 2, "--learning-rate", "3e-3"]
    line += ["--labels", "L0=wide, flat", "--labels", "l1=steep"]
    # A folder that has the name of a catalogue encoder is still the model.
    document = cli(*line, "--out", "colour", "--json")
    assert document["classes"] == ["steep", "wide, flat"]
    assert document["tests"]["own (test)"]["accuracy"] > 0.75
    assert "tiles were drawn by slide" in cli(*line).out
    assert "holds a model already" in cli(*line, "--out", "colour", status=2).err

    shutil.copytree(lab.tiles.parent / "C0/S0-0/L1", "new")
    Path("new/broken.png").write_bytes(b"no image")
    counts = cli("predict", "colour", "new", "--out", "out/answers.csv", "--json")["tiles"]
    assert counts == {"steep": 4, "no answer": 1}
    assert pd.read_csv("out/answers.csv")["p(steep)"].min() > 0.5


def test_an_adapted_model_is_an_encoder_that_is_not_scored_on_what_it_learnt(lab, tiny_encoder):
    where = {"cohort": "own", "store": lab.store}
    (extracted,) = histogauge.extract("own", lab.lora.model, store=lab.store)
    assert extracted.embedded + extracted.cached == 80
    base, adapted, probed = (
        histogauge.load_features(encoder=each, **where).matrix[:]
        for each in (tiny_encoder, lab.lora.model, lab.linear.model)
    )
    assert np.array_equal(base, probed) and not np.allclose(base, adapted, atol=0.01)

    ours = histogauge.robustness(encoder=lab.lora.model, k=3, **where)
    listed = histogauge.load_features(encoder=lab.lora.model, **where).manifest
    rows = listed["slide_id"].isin(TASK["test"]).to_numpy()
    unseen = histogauge.robustness(features=adapted[rows], manifest=listed[rows], k=3)
    assert ours.figures()["ri"].value == pytest.approx(unseen.figures()["ri"].value)
    assert any(note.startswith("48 tiles of slides that") for note in ours.notes)


def test_an_adapted_model_is_adapted_again_on_what_it_has_not_seen(lab, tmp_path):
    asked = SHORT | {"val": "S0-1", "test": "S1-1", "min_steps": 4, "store": lab.store}
    result = histogauge.finetune("own", lab.lora.model, "lora", out=tmp_path / "twice", **asked)
    assert result.training["tiles"] == 16
    features = histogauge.load_features(cohort="own", encoder=result.model, store=lab.store)
    assert set(features.manifest["slide_id"][~features.learnt]) == {"S1-1"}


def test_a_setting_of_an_adapted_model_changes_only_what_it_names(lab, tiny_encoder):
    trained = {"resize": 48, "crop": 32, "mean": (0.1, 0.2, 0.3)}
    encoder = {"model": tiny_encoder, "preprocessing": trained}
    model = histogauge.finetune("own", encoder, store=lab.store, **TASK).model
    changed = resolve({"model": model, "preprocessing": {"crop": 40}}).preprocessing
    assert changed == replace(resolve(encoder).preprocessing, crop=40)


def test_measurements_and_imported_features_get_a_probe(lab, tmp_path):
    colour = histogauge.finetune("own", "colour", store=lab.store, **TASK)
    answers = histogauge.predict(colour.model, lab.tiles)
    assert (answers["prediction"] == answers["label"]).mean() > 0.75

    manifest = pd.read_csv(lab.tiles).drop(columns="path")
    features = np.random.default_rng(0).normal(size=(80, 6)).astype(np.float32)
    features[:, 0] += 9 * (manifest["label"] == "L1").to_numpy()
    for name, width in (("wide", 6), ("narrow", 5)):
        np.save(file := tmp_path / f"{name}.npy", features[:, :width])
        histogauge.import_features(file, name, encoder="theirs", manifest=manifest, store=tmp_path)
    model = histogauge.finetune("wide", "theirs", store=tmp_path, **TASK).model
    answers = histogauge.predict(model, cohort="wide", store=tmp_path)
    assert (answers["prediction"] == answers["label"]).all()
    with pytest.raises(InputError, match="takes 6 features, but theirs gives 5"):
        histogauge.predict(model, cohort="narrow", store=tmp_path)
    with pytest.raises(InputError, match="Import those of the new tiles as 'theirs'"):
        histogauge.predict(model, lab.tiles)


def imported(lab, folder, name, width):
    """A job's entry for a cohort of features, whose slides are its own."""
    manifest = pd.read_csv(lab.tiles).drop(columns="path")
    manifest.assign(slide_id=name + manifest["slide_id"]).to_csv(
        folder / f"{name}.csv", index=False
    )
    np.save(folder / f"{name}.npy", np.random.default_rng(width).normal(size=(80, width)))
    return {"source": f"{folder / name}.csv", "features": {"theirs": f"{folder / name}.npy"}}


def test_imported_features_of_another_width_are_refused_before_training(lab, tmp_path):
    cohorts = {"a": imported(lab, tmp_path, "a", 6), "b": imported(lab, tmp_path, "b", 5)}
    task = {"val": ["aS0-0", "aS1-0"], "test": ["aS0-1", "aS1-1"], "external": ["b"]}
    job = {"cohorts": cohorts, "references": [], "robustness": False}
    job["finetune"] = {"strategies": "linear", "tasks": {"a": task}}
    message, store = "theirs has 6 dimensions in 'a' and 5 in 'b'", tmp_path / "store"
    with pytest.raises(InputError, match=message):
        histogauge.run(job, store=store, out=tmp_path / "out")
    with pytest.raises(InputError, match=message):
        histogauge.finetune("a", "theirs", store=store, **task)
    assert not (store / "models").exists()


def test_a_split_of_imported_features_is_checked_before_any_tile_is_embedded(lab, tmp_path):
    cohorts = {"a": imported(lab, tmp_path, "a", 6), "tiles": str(lab.tiles)}
    job = {"cohorts": cohorts, "references": ["colour"], "robustness": False}
    job["finetune"] = {"strategies": "linear", "tasks": {"a": {"without": ["L11"]}}}
    with pytest.raises(InputError, match=r"No tile has the label 'L11'\. Did you mean 'L1'"):
        histogauge.run(job, store=tmp_path / "store", out=tmp_path / "out")
    assert histogauge.extract("tiles", "colour", store=tmp_path / "store")[0].cached == 0


@pytest.mark.parametrize(
    ("changed", "message"),
    [
        ({"strategy": "lore"}, "'scratch', 'linear', 'partial', 'full' or 'lora'"),
        ({"epoch": 3}, "Did you mean 'epochs'"),
        ({"learning_rate": 0}, "greater than 0"),
        ({"encoder": "colour", "strategy": "full"}, "colour has no weights that 'full' could"),
        ({"out": __file__}, "is no local folder"),
        ({"out": Path(__file__).parent}, "holds other files already"),
        ({"separate_ids": False}, "'other' shares the slides"),
    ],
)
def test_a_mistake_is_refused_before_training(lab, tiny_encoder, changed, message):
    with pytest.raises(InputError, match=message):
        histogauge.finetune("own", **{"encoder": tiny_encoder} | lab.asked | changed)


def halved(file):
    file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])


def edited(**changed):
    return lambda file: file.write_text(json.dumps(json.loads(file.read_text()) | changed))


@pytest.mark.parametrize(
    ("name", "harm", "message"),
    [
        ("adapted.json", Path.unlink, "holds no adapted.json"),
        ("adapted.json", halved, "adapted.json in .* is damaged"),
        ("adapted.json", edited(format=2), "from a later release"),
        ("adapted.json", edited(classes=3), "adapted.json in .* is not valid. classes"),
        ("adapted.json", edited(classes=["a", "b", "c"]), "head.safetensors in .* is damaged"),
        ("adapted.json", edited(base={"model": "own.py:model"}), "runs Python code of its own"),
        ("head.*", Path.unlink, "lacks head.safetensors"),
        ("head.*", halved, "head.safetensors in .* is damaged"),
        ("encoder-*", Path.unlink, "is missing or damaged"),
        ("encoder-*", halved, "is missing or damaged"),
        ("seen.npy", halved, "seen.npy in .* is damaged"),
    ],
)
def test_a_damaged_model_is_refused(lab, tmp_path, name, harm, message):
    model = shutil.copytree(lab.lora.model, tmp_path / "model")
    harm(*model.glob(name))
    with pytest.raises(InputError, match=message):
        histogauge.predict(model, lab.tiles.parent / "C0/S0-0")
        histogauge.load_features(cohort="other", encoder=model, store=lab.store)


@pytest.mark.parametrize("strategy", ["linear", "lora"])
def test_a_model_may_move_and_needs_the_very_weights_it_began_with(
    lab, tiny_encoder, tmp_path, strategy
):
    source, original = lab.tiles.parent / "C0/S0-0", getattr(lab, strategy).model
    moved = shutil.copytree(original, tmp_path / "moved")
    record = moved / "adapted.json"
    record.write_text(record.read_text().replace(tiny_encoder, str(tmp_path / "base")))
    with pytest.raises(InputError, match=r"no weights at .*base"):
        histogauge.predict(moved, source)
    write_encoder(tmp_path / "base", seed=1)
    with pytest.raises(InputError, match="adapted from other weights"):
        histogauge.predict(moved, source)
    with pytest.raises(InputError, match="only the pooling it was trained with"):
        histogauge.predict({"model": original, "pooling": "mean"}, source)

    answers = histogauge.predict({"model": moved, "weights": tiny_encoder}, source)
    pd.testing.assert_frame_equal(answers, histogauge.predict(original, source))


def test_a_model_of_format_1_gives_what_it_gave(tmp_path):
    with zipfile.ZipFile(Path(__file__).with_name("model-format-1.zip")) as archive:
        archive.extractall(tmp_path)
    model = {"model": tmp_path / "model", "weights": tmp_path / "base"}
    answers, expected = histogauge.predict(model, tmp_path / "tiles"), tmp_path / "expected.csv"
    assert answers[CHANCES].to_numpy() == pytest.approx(pd.read_csv(expected)[CHANCES], abs=1e-4)

    histogauge.ingest(tmp_path / "tiles", "tiles", store=tmp_path / "store")
    features = histogauge.load_features(cohort="tiles", encoder=model, store=tmp_path / "store")
    assert features.learnt.all()
    (tensors,) = (tmp_path / "model").glob("encoder-*")
    assert set(load_file(tensors)) == {f"model.blocks.0.attn.qkv.lora_{k}.weight" for k in "AB"}
