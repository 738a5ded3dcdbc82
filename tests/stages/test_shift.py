import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy.linalg import sqrtm
from skimage.metrics import structural_similarity

import histogauge
from cohorts import feature_cohort, write_encoder, write_tiles
from histogauge.errors import InputError, NotComputableError

QUICK = ("--repeats", 4, "--permutations", 199)


def batch(seed, shift=0.0, slides=12):
    """Slides of one population, with ids of their own."""
    features, manifest = feature_cohort(seed, labels=1, centres=1, slides=slides, tiles=20, width=6)
    return features + shift, manifest.assign(slide_id=f"b{seed}-" + manifest["slide_id"])


def save(name, features, manifest):
    np.save(f"{name}.npy", features)
    manifest.to_csv(f"{name}.manifest.csv", index=False)
    return f"{name}.npy"


@pytest.fixture(scope="module")
def tiles(tmp_path_factory):
    return write_tiles(tmp_path_factory.mktemp("shift"), slides=6, tiles=8)


@pytest.fixture
def cohort(cli, tiles, tiny_encoder):
    cli("ingest", tiles, "--name", "c")
    return "c", "--encoder", tiny_encoder


def through_webp(tiles, folder):
    """A user's codec: its files, and the tiles that they decode to."""
    for path in pd.read_csv(tiles)["path"]:
        Image.open(tiles.parent / path).save(coded := io.BytesIO(), "WEBP", quality=30)
        for kind in ("encoded", "decoded"):
            (folder / kind / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / "encoded" / path).with_suffix(".bin").write_bytes(coded.getvalue())
        Image.open(coded).save((folder / "decoded" / path).with_suffix(".tif"))


def test_raw_is_the_textbook_distance_alone(cli):
    a, b = batch(1)[0].astype(float), batch(2, 0.5)[0].astype(float)
    np.save("a.npy", a)
    np.save("b.npy", b)
    first, second = np.cov(a.T), np.cov(b.T)
    plain = np.sum((a.mean(0) - b.mean(0)) ** 2) + np.trace(
        first + second - 2 * sqrtm(first @ second).real
    )
    assert cli("frechet", "a.npy", "b.npy", "--raw", "--json") == {"distance": pytest.approx(plain)}
    bare = cli("frechet", "a.npy", "b.npy", *QUICK, "--json")
    assert bare.keys() >= {"n", "distance", "floor", "ratio"}
    assert (bare["draw"], bare["slides"]) == ("by tile", None)
    assert "understates the floor" in bare["notes"][0]


def test_a_shift_is_told_from_none_and_other_conditions_are_noted(cli):
    features, manifest = batch(1, slides=30)
    save("ours", features, manifest.assign(mpp=0.5, stain="H&E"))
    features, manifest = batch(3, 1.5)
    save("far", features, manifest.assign(mpp=0.25, stain="h&e"))
    same = cli("frechet", "ours.npy", save("same", *batch(2)), "--json")
    far = cli("frechet", "ours.npy", "far.npy", "--json")
    assert same["intervals"]["ratio"][0] < 1 < far["intervals"]["ratio"][0]
    assert (same["slides"], same["n"], same["draw"]) == (12, 240, "matched slides")
    assert same["meaning"].endswith("no detectable shift.")
    assert far["meaning"].endswith("a shift beyond chance.")
    assert far["notes"] == ["ours.npy and far.npy differ in µm per pixel: 0.5 against 0.25."]


def test_ray_gives_the_same_comparison():
    (a, manifest_a), (b, manifest_b) = batch(1, slides=20), batch(2, 0.3)
    given = {"manifest_a": manifest_a, "manifest_b": manifest_b, "repeats": 3, "generated": True}
    here, there = (histogauge.frechet(a, b, **given, address=each) for each in (None, "local"))
    assert there.shift.ratio.value == pytest.approx(here.shift.ratio.value, rel=1e-5)
    assert (there.shift.p_value, there.further) == (here.shift.p_value, here.further)


def test_colour_keeps_the_shift_between_cohorts(cli, tiles, tmp_path):
    for centre, rows in pd.read_csv(tiles).groupby("centre"):
        histogauge.ingest(rows, centre, root=str(tiles.parent))
    # The planted tint is 12 levels of green.
    raw = cli("frechet", "C0", "C1", "--encoder", "colour", "--raw", "--json")["distance"]
    assert raw == pytest.approx(12**2, rel=0.3)


def test_a_lopsided_group_does_not_stop_the_matrix():
    features, manifest = feature_cohort(centres=3, slides=6, mixed=True)
    kept = ((manifest["centre"] != "C2") | (manifest["slide_id"] == "S2-0")).to_numpy(bool)
    matrix = histogauge.frechet_matrix(features[kept], manifest=manifest[kept], repeats=3)
    assert matrix["C0", "C1"].shift.ratio.value > 0
    assert matrix["C0", "C2"].shift.slides == 1
    assert isinstance(matrix["C2", "C0"], NotComputableError)


def test_a_panel_embeds_only_held_out_slides_once_and_stores_no_images(cli, cohort):
    before = sorted(Path("histogauge-store/tiles").rglob("*"))
    asked = (
        "frechet",
        *cohort,
        "--perturb",
        "blur:0.3,blur:3",
        "--codec",
        "jpeg:30",
        *QUICK,
        "--json",
    )
    first = cli(*asked)
    mild, strong, jpeg = first["comparisons"]
    assert mild["ratio"] < strong["ratio"]
    assert 300 < jpeg["bytes_per_tile"] < 32 * 32 * 3
    assert 0.5 < jpeg["ssim"] < 1
    stored = {
        (each["encoder"][-4:], each["transform"]): each["tiles"]
        for each in histogauge.status()["cohorts"]["c"]["features"]
    }
    assert (stored["tiny", None], stored["tiny", "blur:3"]) == (192, 64)
    written = sorted(Path("histogauge-store").rglob("*"))
    assert cli(*asked) == first
    assert sorted(Path("histogauge-store").rglob("*")) == written
    assert sorted(Path("histogauge-store/tiles").rglob("*")) == before


def test_a_users_codec_is_scored_on_the_originals_held_out_slides(cli, cohort, tiles, tmp_path):
    through_webp(tiles, tmp_path)
    cli("ingest", "decoded", "--pattern", "**", "--name", "mine")
    found = cli("frechet", "c", "mine", *cohort[1:], "--decoded", "encoded", *QUICK, "--json")
    table = pd.read_csv(tiles)
    table["size"] = [
        (tmp_path / "encoded" / path).with_suffix(".bin").stat().st_size for path in table["path"]
    ]
    table["ssim"] = [
        structural_similarity(
            np.asarray(Image.open(tiles.parent / path)),
            np.asarray(Image.open((tmp_path / "decoded" / path).with_suffix(".tif"))),
            channel_axis=2,
        )
        for path in table["path"]
    ]
    held = table[histogauge.metrics.frechet.hold_out(table["slide_id"])]
    assert (found["bytes_per_tile"], found["ssim"]) == pytest.approx(
        (held["size"].mean(), held["ssim"].mean())
    )
    assert (found["slides"], found["draw"]) == (4, "matched slides")


def test_on_real_tiles_the_ratio_rises_with_strength(tmp_path, shared):
    folder = shared / "data/kather16"
    table = pd.read_csv(folder / "manifest.csv").groupby("slide_id").head(15)
    histogauge.ingest(table, "k", root=str(folder), store=tmp_path)
    for encoder in ("resnet18", "dinov2-small"):
        graded = ["blur:0.5", "blur:2", "blur:4"]
        panel = histogauge.frechet_panel(
            "k", perturbations=graded, encoder=encoder, store=tmp_path, permutations=0
        )
        ratios = [panel[name].shift.ratio.value for name in graded]
        assert ratios[0] < ratios[1] < ratios[2]
        assert ratios[2] > 1.3 * ratios[0]


def test_drift_exits_with_1_above_the_threshold(cli):
    cli("save-reference", save("ours", *batch(1, slides=40)), "--out", "ours.safetensors")
    Path("ours.npy").unlink()
    check = ("drift", "ours.safetensors", "--threshold", 3, "--json")
    assert not cli(*check, save("same", *batch(2, slides=5)))["exceeded"]
    assert cli(*check, save("far", *batch(3, 2.0, slides=5)), status=1)["slides"] == 5


def test_drift_embeds_a_batch_with_the_references_own_encoder(cli, tiles, tmp_path):
    encoder = write_encoder(tmp_path / "model")
    for centre, rows in pd.read_csv(tiles).groupby("centre"):
        histogauge.ingest(rows, centre, root=str(tiles.parent))
    cli("save-reference", "C0", "--encoder", encoder, "--pooling", "mean", "--out", "r.safetensors")
    direct = cli(
        "frechet", "C0", "C1", "--encoder", encoder, "--pooling", "mean", "--repeats", 5, "--json"
    )
    assert cli("drift", "r.safetensors", "C1", "--json")["ratio"] == pytest.approx(direct["ratio"])
    write_encoder(tmp_path / "model", seed=1)
    assert "other weights or settings" in cli("drift", "r.safetensors", "C1", status=2).err


def test_a_size_on_the_command_line_is_the_preprocessing_of_a_job(cli, tiles, tmp_path):
    encoder = write_encoder(tmp_path / "model")
    histogauge.ingest(tiles, "c")
    cli("extract", "c", "--encoder", encoder, "--resize", 48, "--crop", 32)
    sized = {"model": encoder, "preprocessing": {"resize": 48, "crop": 32}}
    assert [bool(each.embedded) for each in histogauge.extract("c", [sized, encoder])] == [0, 1]
    assert "Cannot crop" in cli("extract", "c", "--encoder", encoder, "--resize", 0, status=2).err
    assert "--crop needs --encoder" in cli("frechet", "a.npy", "b.npy", "--crop", 9, status=2).err


def test_a_saved_reference_cannot_make_drift_run_code(cli, cohort):
    Path("mine.py").write_text("import torch\ndef build(): return torch.nn.Flatten()")
    encoder = {"model": "mine.py:build", "preprocessing": {"resize": 2}}
    histogauge.save_reference("c", "r.safetensors", encoder=encoder)
    with pytest.raises(InputError, match="not trusted"):
        histogauge.drift("r.safetensors", "c")
    assert histogauge.drift("r.safetensors", "c", encoder=encoder).shift.n > 0


def write_rated_fields(folder):
    """Variants that grow noisier, and a reader who rates them so."""
    rng, rows = np.random.default_rng(0), ["Reader study;;;", "Field;Variant;Reader;Rating"]
    for field in range(4):
        (folder / f"f{field}").mkdir(parents=True)
        pixels = rng.uniform(90, 160, (32, 32, 3))
        for variant, offset in {"Reference": 0, "mild": 5, "medium": 25, "strong": 80}.items():
            Image.fromarray((pixels + offset).astype(np.uint8)).save(
                folder / f"f{field}/{variant}.png"
            )
            rows += [f"F{field};{variant} ;A;{5 - offset / 20:.2f}".replace(".", ",")] * bool(
                offset
            )
    (folder / "ratings.csv").write_text("\n".join(rows))
    return {"source": str(folder), "pattern": "{field}/{variant}.png"}


def test_readers_who_see_what_the_encoder_sees_agree_with_it(cli, tiny_encoder, tmp_path):
    source = write_rated_fields(tmp_path / "fields")
    cli("ingest", source["source"], "--pattern", source["pattern"], "--name", "f")
    asked = ("readers", "fields/ratings.csv", "--cohort", "f", "--encoder", tiny_encoder, "--json")
    agreeing, opposed = cli(*asked)["all readers"], cli(*asked, "--lower-is-closer")["all readers"]
    assert (agreeing["nearest_share"], agreeing["ratings"], opposed["nearest_share"]) == (1, 12, 0)
    assert agreeing["rho"] == pytest.approx(-opposed["rho"])
    assert agreeing["rho"] > 0.9


def test_the_published_protocol_runs_on_local_cohorts(cli, tiles, tiny_encoder, tmp_path):
    table = pd.read_csv(tiles)
    table["diagnosis"] = table["centre"]
    table.to_csv("ours.csv", index=False)
    through_webp(tiles, tmp_path)
    cohorts = {
        "ours": {"source": "ours.csv", "root": str(tiles.parent)},
        "theirs": str(write_tiles(tmp_path / "theirs", centres=1, slides=12, seed=5)),
        "fake": {"source": str(write_tiles(tmp_path / "fake", seed=6).parent), "pattern": "**"},
        "mine": {"source": "decoded", "pattern": "**"},
        "fields": write_rated_fields(tmp_path / "fields"),
    }
    changes = [
        f"cohorts={cohorts}",
        f"encoders=[{{model: {tiny_encoder}, name: tiny}}, colour]",
        "frechet.generated=fake",
        "frechet.by=centre",
        "frechet.decoded=[{cohort: mine, encoded: encoded}]",
        "frechet.readers={cohort: fields, ratings: fields/ratings.csv}",
        "frechet.slide_label=diagnosis",
        "frechet.repeats=2",
        "frechet.permutations=19",
    ]
    outcome = histogauge.run("histofid", changes)
    results = outcome.results
    ratios = results.query("metric == 'ratio' and encoder == 'tiny'")
    assert ratios.groupby("by").size().to_dict() == {
        "cohorts": 4,
        "groups": 4,
        "perturbation": 36,
        "codec": 21,
        "generated": 1,
        "slides, mean": 4,
        "slides, attention": 4,
    }
    assert {"precision", "recall", "rho", "cv_raw", "sensitivity", "bytes_for_ssim"} <= set(
        results["metric"]
    )
    assert "not_computable" not in set(results["metric"])
    alone = histogauge.frechet("ours", "theirs", encoder=tiny_encoder, repeats=2, permutations=19)
    between = ratios.query("by == 'cohorts' and variant == 'ours' and level == 'theirs'")
    assert between["value"].item() == pytest.approx(alone.shift.ratio.value)
    page = outcome.report.read_text()
    assert alone.meaning in page
    for heading in (
        "Between cohorts",
        "Perturbations",
        "Codecs",
        "Generated tiles",
        "Agreement with readers",
    ):
        assert f"<h4>{heading}</h4>" in page


def test_a_reference_warns_of_an_encoder_measured_as_invariant(cli, cohort):
    Path("blind.py").write_text(
        "import torch\nclass Means(torch.nn.Module):\n"
        "    def forward(self, images): return images.mean(dim=(2, 3))\n"
        "class Edges(torch.nn.Module):\n"
        "    def forward(self, images): return images.diff().abs().mean(dim=(2, 3))\n"
    )
    blind, sharp = (
        {"model": f"blind.py:{name}", "name": name, "preprocessing": {"resize": 32}}
        for name in ("Means", "Edges")
    )
    shift = {"perturbations": ["blur:2"], "repeats": 2, "permutations": 0}
    job = {
        "cohorts": {"c": None},
        "encoders": [blind, sharp],
        "robustness": False,
        "frechet": shift,
    }
    assert (
        "Sensitive to the perturbations: Edges. Invariant: Means."
        in histogauge.run(job).report.read_text()
    )
    for encoder, warned in ((blind, True), (sharp, False)):
        histogauge.save_reference("c", "r.safetensors", encoder=encoder)
        notes = histogauge.drift("r.safetensors", "c", encoder=encoder).notes
        assert any("understates drift" in note for note in notes) == warned


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("a.npy", "wide.npy"), "differ in width"),
        (("one.npy", "a.npy"), "slides"),
        (("flat.npy", "a.npy"), "floor is zero"),
        (("a.npy", "--raw"), "needs B too"),
        (("a.npy", "a.npy", "--raw", "--by", "centre"), "separate comparisons"),
        (("cohort", "a.npy"), "Give --encoder too"),
        (("c", "--encoder", "colour", "--perturb", "blurr"), "Did you mean 'blur'"),
    ],
)
def test_a_comparison_that_cannot_be_made_says_why(cli, arguments, message):
    features, manifest = batch(1)
    save("a", features, manifest)
    save("wide", np.c_[features, features], manifest)
    save("flat", np.ones_like(features), manifest)
    save("one", *batch(2, slides=1))
    assert message in cli("frechet", *arguments, status=2).err


def test_a_set_without_ids_never_meets_its_own_tiles():
    features = np.random.default_rng(0).normal(size=(1500, 12))
    for comparison in (histogauge.frechet(features), histogauge.frechet(features, features)):
        assert comparison.shift.ratio.value == pytest.approx(1, abs=0.15)
        assert "the control" in comparison.meaning


def test_only_matched_slides_earn_a_verdict_and_a_wide_interval_earns_none():
    (a, manifest_a), (b, manifest_b) = batch(1, slides=4), batch(2, slides=3)
    assert "may be only that between slides" in histogauge.frechet(a, b).meaning
    few = histogauge.frechet(a, b, manifest_a=manifest_a, manifest_b=manifest_b)
    assert "too few or too unlike" in few.meaning


def test_attention_is_not_trained_on_the_slides_that_it_compares():
    (a, manifest_a), (b, manifest_b) = batch(1, slides=24), batch(2, slides=24)
    manifest_a["label"] = (pd.factorize(manifest_a["slide_id"])[0] % 2).astype(str)
    given = {"manifest_a": manifest_a, "manifest_b": manifest_b, "repeats": 2}
    sizes = [
        histogauge.frechet(a, b, slide_level=how, **given).shift.n for how in ("mean", "attention")
    ]
    assert sizes == [12, 8]


def test_a_job_survives_gaps_and_keeps_decoded_copies_out_of_other_fits(
    cli, tiles, tiny_encoder, tmp_path
):
    table = pd.read_csv(tiles)
    table.assign(
        slide_id=table["slide_id"].mask(table.index < 3), mpp=table.index // 96 + 1
    ).to_csv("m.csv", index=False)
    through_webp(tiles, tmp_path)
    job = {
        "cohorts": {
            "c": {"source": "m.csv", "root": str(tiles.parent)},
            "d": {"source": "decoded", "pattern": "**"},
        },
        "encoders": [tiny_encoder],
        "group": "tile",
        "corrections": [
            {"remove": "colour", "fit": "other-cohorts"},
            {"combat": True, "reference_centre": "X"},
        ],
        "frechet": {"by": "mpp", "decoded": [{"cohort": "d"}], "repeats": 2},
    }
    outcome = histogauge.run(job)
    page = outcome.report.read_text()
    for sentence in (
        "3 tiles of c have no slide id",
        "no other cohort to fit on",
        "has no tile in the fit",
    ):
        assert sentence in page
    assert "from other slides" not in page
    assert outcome.results.query("metric == 'ratio'").groupby("by").size().to_dict() == {
        "cohorts": 1,
        "groups": 4,
        "codec": 1,
    }
