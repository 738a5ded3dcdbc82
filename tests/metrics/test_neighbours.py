from itertools import combinations

import croma
import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import histogauge
from cohorts import feature_cohort
from histogauge.errors import InputError, NotComputableError
from histogauge.metrics import comparison
from histogauge.metrics.estimate import Estimate, deletion_groups, jackknife
from histogauge.metrics.neighbours import blocks, scan

shapes = st.fixed_dictionaries(
    {
        "seed": st.integers(0, 1000),
        "labels": st.integers(2, 4),
        "centres": st.integers(2, 3),
        "slides": st.integers(3, 4),
        "tiles": st.integers(5, 8),
        "width": st.sampled_from([3, 16, 100]),
        "mixed": st.booleans(),
    }
)


def values(result):
    return {name: getattr(each, "value", each) for name, each in result.figures().items()}


def as_quartets(features, manifest):
    """The cohort with each tile listed once for every quartet that it is in."""
    parts = [
        manifest[manifest["label"].isin(labels) & manifest["centre"].isin(centres)].assign(
            subset=f"{labels}{centres}"
        )
        for labels in combinations(manifest["label"].unique(), 2)
        for centres in combinations(manifest["centre"].unique(), 2)
    ]
    listed = pd.concat(parts)
    return features[listed.index], listed.reset_index(drop=True)


def by_croma(features, manifest, k, design):
    table = manifest.astype(object).rename(columns={"slide_id": "group_id", "tile_id": "sample_id"})
    table["image_path"] = table["sample_id"]
    settings = {"confounder_column": "centre", "evaluation_design": design}
    features = features.astype(float)
    ri = croma.RI.compute(features, table, k_candidates=[k], **settings)
    mari = croma.MaRI.compute(features, table, k_candidates=[k], **settings)
    margin = croma.CRoMa.compute(features, table, **settings)
    return {
        "ri": ri.value,
        "support": ri.support,
        "mari": mari.value,
        "tau": mari.tau,
        "croma": margin.value,
        "croma_tail_mean": margin.ltm_alpha,
        "croma_nonpositive": margin.f0,
    }


@pytest.mark.filterwarnings("ignore")
@given(shapes, st.sampled_from([5, 11, 21]), st.booleans())
def test_agrees_with_croma_on_random_cohorts(shape, k, paired):
    features, manifest = feature_cohort(**shape)
    ours = values(
        histogauge.robustness(features, manifest, k=k, design="paired" if paired else "all")
    )
    if paired:
        features, manifest = as_quartets(features, manifest)
    theirs = by_croma(features, manifest, k, "paired_2x2" if paired else "all")
    assert {name: ours[name] for name in theirs} == pytest.approx(theirs, abs=2e-4)


def test_published_reference_values_hold(expected, reference_cohort):
    for entry in expected["neighbour_metrics"]:
        manifest, features = reference_cohort(entry)
        if entry["combat"]:
            features, manifest = (
                histogauge.correct(features, manifest, method="combat").features,
                None,
            )
        design = "paired" if entry["design"] == "paired_2x2" else "all"
        # k is left to the product, which must know the cohort's published one.
        ours = values(histogauge.robustness(features, manifest, design=design))
        wanted = {name: value for name, value in entry.items() if name in ours}
        assert len(wanted) >= 9
        assert {name: ours[name] for name in wanted} == pytest.approx(wanted, abs=2e-4)


def test_gaussian_control_scores_as_published(expected, shared):
    no_signal = {"camelyon.csv": 0.5, "tolkach_esca_reduced.csv": 0.3014}
    for entry in expected["gaussian_control"]:
        manifest = shared / "data" / "pathorob" / entry["manifest"]
        ours = values(histogauge.robustness(manifest=manifest, encoder="gaussian", k=entry["k"]))
        for name in ("ri", "croma", "croma_tail_mean", "croma_nonpositive"):
            assert ours[name] == pytest.approx(entry[name], abs=entry["tolerance"])
        assert ours["no_signal_ri"] == pytest.approx(no_signal[entry["manifest"]], abs=5e-5)


def plain_neighbours(features, manifest, k):
    unit = features / np.linalg.norm(features.astype(float), axis=1, keepdims=True)
    slides = manifest["slide_id"].to_numpy()
    return np.argsort(np.where(slides[:, None] == slides, np.inf, -unit @ unit.T), axis=1)[:, :k]


@pytest.mark.parametrize("k", [2, 4, 9])
def test_vote_breaks_ties_towards_the_first_label(k):
    features, manifest = feature_cohort(labels=3)
    labels = pd.factorize(manifest["label"], sort=True)[0]
    votes = [np.bincount(row).argmax() for row in labels[plain_neighbours(features, manifest, k)]]
    recall = pd.Series(votes == labels).groupby(labels).mean().mean()
    assert histogauge.robustness(features, manifest, k=k).balanced_accuracy.value == pytest.approx(
        recall
    )


def test_k_is_the_best_for_tissue_and_the_curve_matches_single_runs():
    cohort = feature_cohort(slides=6, slide_effect=0.8)
    result = histogauge.robustness(*cohort)
    single = {k: values(histogauge.robustness(*cohort, k=k)) for k in result.curve["k"]}
    assert list(single) == [1, 3, 5, 7, 9, *range(11, 102, 10)]
    assert result.k == max(single, key=lambda k: round(single[k]["balanced_accuracy"], 12))
    for point in result.curve.to_dict("records"):
        assert point == pytest.approx({name: single[point["k"]][name] for name in point})


@pytest.mark.parametrize("design", ["all", "paired"])
def test_replicates_equal_scoring_the_cohort_without_each_slide(design):
    features, manifest = feature_cohort(labels=3, slides=3, tiles=6)
    figures = histogauge.robustness(features, manifest, k=7, design=design).figures()
    groups = deletion_groups(manifest["slide_id"])
    for group in range(groups.max() + 1):
        kept = groups != group
        again = values(histogauge.robustness(features[kept], manifest[kept], k=7, design=design))
        # MaRI's replicates keep the whole cohort's τ.
        for name in figures.keys() - {"mari"}:
            if isinstance(figures[name], Estimate):
                assert figures[name].replicates[group] == pytest.approx(again[name], abs=1e-5), name


@pytest.mark.parametrize(
    "shape",
    [
        {"slides": 8, "tiles": 20},
        {"slides": 17, "tiles": 10},
        {"slides": 4, "tiles": 40, "slide_effect": 0.8},
    ],
)
def test_intervals_cover_the_truth_without_being_vacuous(shape):
    results = [histogauge.robustness(*feature_cohort(seed, **shape), k=11) for seed in range(150)]
    for metric in ("ri", "croma"):
        value, low, high = np.array(
            [(e.value, e.low, e.high) for e in (getattr(r, metric) for r in results)]
        ).T
        assert np.mean((low <= value.mean()) & (value.mean() <= high)) >= 0.9
        assert np.mean(high - low) < 1.6 * 3.92 * value.std()


@pytest.mark.parametrize("design", ["all", "paired"])
def test_results_do_not_depend_on_blocks_bands_or_row_order(monkeypatch, design):
    features, manifest = feature_cohort(labels=3, centres=3, slides=5, tiles=60, mixed=True)
    whole = values(histogauge.robustness(features, manifest, k=5, design=design))
    order = np.random.default_rng(0).permutation(len(manifest))
    for block, band in ((97, 300), (1000, 1300)):
        monkeypatch.setitem(blocks.BLOCK_ROWS, "cpu", block)
        monkeypatch.setattr(scan, "_LEAST_BAND_ROWS", band)
        cut = histogauge.robustness(features[order], manifest.iloc[order], k=5, design=design)
        assert values(cut) == pytest.approx(whole, abs=1e-4)


@given(
    st.integers(1, 700),
    st.integers(1, 30),
    st.booleans(),
    st.sampled_from([-torch.inf, 2.0, 9.0]),
    st.sampled_from(["distinct", "tied", "mostly masked"]),
)
def test_nearest_finds_the_largest_above_the_bar(columns, depth, transposed, bar, entries):
    block = torch.randn(9, columns, generator=torch.Generator().manual_seed(columns))
    if entries == "tied":
        block = block.round().clamp(max=columns % 3)
    elif entries == "mostly masked":
        block[:7, 5:] = -torch.inf
    block = block.T.contiguous().T if transposed else block
    position = torch.arange(columns, dtype=torch.int32)
    found = blocks.nearest(block, position, depth, torch.full((9,), bar))
    for row, kept, places in zip(block, *found, strict=True):
        kept, places = kept[kept.isfinite()], places[kept.isfinite()]
        assert torch.equal(row[places], kept) and len(places.unique()) == len(places)
        kept, best = kept[kept > bar], row.topk(min(depth, columns)).values
        assert torch.equal(kept.sort(descending=True).values[:depth], best[best > bar])


def test_selection_holds_under_a_callers_torch_settings():
    block = torch.zeros(3, 200).index_fill(1, torch.arange(5, 200), -1)
    torch.use_deterministic_algorithms(True)
    torch.set_flush_denormal(True)
    try:
        found = blocks.nearest(block, torch.arange(200, dtype=torch.int32), 5)
    finally:
        torch.use_deterministic_algorithms(False)
        torch.set_flush_denormal(False)
    assert found.position.sort().values.tolist() == [[0, 1, 2, 3, 4]] * 3


def test_features_in_a_narrow_cone_keep_their_neighbours():
    features, manifest = feature_cohort(width=64)
    features += 1000
    found = plain_neighbours(features, manifest, 11)
    label, centre = (
        manifest[c].to_numpy()[found] == manifest[[c]].to_numpy() for c in ("label", "centre")
    )
    exact = (label & ~centre).sum() / (label != centre).sum()
    assert histogauge.robustness(features, manifest, k=11).ri.value == pytest.approx(
        exact, abs=2e-3
    )


def test_a_manifest_of_quartets_scores_like_the_cohort_that_it_lists():
    features, manifest = feature_cohort(labels=3, centres=3)
    listed = as_quartets(features, manifest)
    for design, rows in (("paired", 4 * 360), ("all", 360)):
        repeated = values(histogauge.robustness(*listed, k=9, design=design))
        assert repeated["rows"] == rows
        assert repeated == pytest.approx(
            values(histogauge.robustness(features, manifest, k=9, design=design))
        )


@pytest.mark.filterwarnings("ignore")
def test_quartets_that_sample_their_own_tiles_agree_with_croma():
    features, manifest = as_quartets(*feature_cohort(labels=3, centres=3))
    kept = np.random.default_rng(0).random(len(manifest)) < 0.7
    features, manifest = features[kept], manifest[kept].reset_index(drop=True)
    ours = values(histogauge.robustness(features, manifest, k=9, design="paired"))
    theirs = by_croma(features, manifest, 9, "paired_2x2")
    assert {name: ours[name] for name in theirs} == pytest.approx(theirs, abs=2e-4)


def test_ood_and_unlabelled_rows_are_left_out_and_counted():
    features, manifest = feature_cohort(centres=3)
    ood, blank = (manifest["centre"] == "C2").to_numpy(bool), np.arange(len(manifest)) < 3
    marked = manifest.assign(subset=np.where(ood, "ood", "ID"), label=manifest["label"].mask(blank))
    result = histogauge.robustness(features, marked, k=5)
    kept = ~ood & ~blank
    assert values(result) == pytest.approx(
        values(histogauge.robustness(features[kept], manifest[kept], k=5))
    )
    assert [note.split(" and")[0] for note in result.notes] == [
        "80 rows are marked OOD",
        "3 rows lack a label or a centre",
    ]


def test_breakdowns_match_plain_counts():
    features, manifest = feature_cohort(centres=3)
    result, found = (
        histogauge.robustness(features, manifest, k=7),
        plain_neighbours(features, manifest, 7),
    )
    label, centre = (
        manifest[c].to_numpy()[found] == manifest[[c]].to_numpy() for c in ("label", "centre")
    )
    margins = result.tiles.set_index("row")["margin"].sort_index()
    assert len(result.breakdown) == 5
    for (column, level), figures in result.breakdown.items():
        own = (manifest[column] == level).to_numpy(bool)
        assert figures["ri"].value == pytest.approx(
            (label & ~centre)[own].sum() / (label != centre)[own].sum()
        )
        assert figures["croma"].value == pytest.approx(margins[own].median())


def test_any_column_can_be_the_centre_and_patients_can_be_the_group():
    features, manifest = feature_cohort(slides=6)
    patients = manifest["slide_id"].str[:4]
    moved = manifest.assign(Scanner=manifest["centre"], centre="one", patient_id=patients)
    result = histogauge.robustness(features, moved, k=5, centre="scanner", group="patient")
    assert values(result) == values(
        histogauge.robustness(features, manifest.assign(slide_id=patients), k=5)
    )


def test_tiles_without_a_margin_are_counted_with_the_reason():
    features, manifest = feature_cohort(slides=3)
    kept = ~manifest["slide_id"].isin(["S1-0-1", "S1-1-1", "S1-2-1"]).to_numpy(bool)
    result = histogauge.robustness(features[kept], manifest[kept], k=5)
    assert result.croma_support == pytest.approx(1 / 3)
    assert (
        "30 tiles have no margin: fewer than 5 tiles on other slides have their label"
        in result.notes[0]
    )
    assert (
        "30 tiles have no margin: fewer than 5 tiles on other slides of their centre"
        in result.notes[1]
    )


def test_identical_features_have_no_margin():
    features, manifest = feature_cohort()
    result = histogauge.robustness(np.ones_like(features), manifest, k=5)
    assert result.croma_support == 0
    assert np.isnan(result.croma.value)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda m: m.drop(columns="slide_id"), "no slide_id.*--group tile"),
        (lambda m: m.drop(columns="centre"), "no 'centre'"),
        (lambda m: m.assign(centre="only"), "same centre .'only'"),
        (lambda m: m.assign(centre=m["label"]), "cannot be told apart"),
        (
            lambda m: m.assign(slide_id=m["slide_id"].mask(m.index < 2)),
            "2 of 160 rows have no slide_id",
        ),
    ],
)
def test_an_unscorable_cohort_is_refused_with_the_cause(change, message):
    features, manifest = feature_cohort()
    with pytest.raises(NotComputableError, match=message):
        histogauge.robustness(features, change(manifest), k=5)


def test_independent_tiles_need_no_slides():
    features, manifest = feature_cohort()
    stated = histogauge.robustness(features, manifest.drop(columns="slide_id"), k=5, group="tile")
    assert values(stated) == values(
        histogauge.robustness(features, manifest.assign(slide_id=manifest["tile_id"]), k=5)
    )


@pytest.mark.parametrize(
    ("value", "message"),
    [(np.nan, "Row 7 .* NaN"), (np.inf, "Row 7 .* infinity"), (0, "Row 7 .* all zeros")],
)
def test_a_vector_without_direction_is_named(value, message):
    features, manifest = feature_cohort()
    features[7] = value
    with pytest.raises(InputError, match=message):
        histogauge.robustness(features, manifest, k=5)


def test_wrong_sizes_are_refused():
    features, manifest = feature_cohort()
    with pytest.raises(InputError, match="159 rows and the manifest has 160"):
        histogauge.robustness(features[1:], manifest)
    with pytest.raises(InputError, match="k = 151 is more than the 150 tiles"):
        histogauge.robustness(features, manifest, k=151)
    with pytest.raises(InputError, match="listed twice with different features"):
        histogauge.robustness(features, manifest.assign(tile_id=manifest["slide_id"]))


def test_paired_differences_separate_what_overlapping_intervals_cannot():
    shared_noise = np.random.default_rng(0).normal(0, 0.02, 31)
    wobble = np.r_[0, np.random.default_rng(1).normal(0, 0.001, 30)]
    scores = {
        "best": jackknife(0.70 + shared_noise),
        "close": jackknife(0.699 + shared_noise + wobble),
        "worse": jackknife(0.65 + shared_noise - wobble),
    }
    assert scores["worse"].high > scores["best"].low
    assert comparison.differences(scores)["best", "worse"].low > 0
    ranks = {name: (r.value, r.low, r.high) for name, r in comparison.ranks(scores).items()}
    assert ranks == {"best": (1, 1, 2), "close": (2, 1, 2), "worse": (3, 3, 3)}
    assert comparison.tissue_signal(Estimate(0.75), Estimate(0.5)).value == 0.5


def test_a_chosen_k_has_the_intervals_of_the_same_k_given():
    features, manifest = feature_cohort(tiles=40, slide_effect=2)
    chosen = histogauge.robustness(features, manifest)
    fixed = histogauge.robustness(features, manifest, k=chosen.k)
    assert (chosen.ri, chosen.balanced_accuracy) == (fixed.ri, fixed.balanced_accuracy)
