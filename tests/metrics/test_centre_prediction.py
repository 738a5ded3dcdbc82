import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score, roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from histogauge.errors import NotComputableError
from histogauge.metrics.centre_prediction import centre_prediction, fold_groups, grouped_folds
from histogauge.metrics.corrections import ComBat, Corrected
from histogauge.metrics.estimate import deletion_groups


def cohort(slide_counts, signal, dimensions=6, tiles=8):
    rng = np.random.default_rng(0)
    slides = np.repeat(np.arange(sum(slide_counts)), tiles)
    codes = np.repeat(np.arange(len(slide_counts)), slide_counts)[slides]
    features = (
        signal * rng.normal(size=(len(slide_counts), dimensions))[codes]
        + rng.normal(size=(sum(slide_counts), dimensions))[slides]
        + rng.normal(size=(len(slides), dimensions))
    )
    return features, np.array(list("ABCD"))[codes], slides.astype(str)


@pytest.mark.parametrize("slide_counts", [(8, 7), (9, 6, 3)])
def test_figures_and_replicates_equal_a_plain_scikit_learn_loop(slide_counts):
    features, centres, slides = cohort(slide_counts, signal=0.4, dimensions=2)
    # Whole numbers make tiles tie.
    features = features.round() * [1e-3, 50] + 1e4
    folds, names = grouped_folds(centres, slides), np.unique(centres)
    chances = np.empty((len(centres), len(names)))
    for fold in folds:
        model = make_pipeline(StandardScaler(), LogisticRegression())
        model.fit(np.delete(features, fold, axis=0), np.delete(centres, fold))
        chances[fold] = model.predict_proba(features[fold])

    def figures(kept):
        aucs = []
        for rows in (fold[kept[fold]] for fold in folds):
            if len(set(centres[rows])) > 1:
                pairs = zip(centres[rows] == names[:, None], chances[rows].T, strict=True)
                aucs.append(np.mean([roc_auc_score(*pair) for pair in pairs if pair[0].any()]))
        truth, guess = centres[kept], names[chances[kept].argmax(axis=1)]
        reflected = np.mean([max(auc, 1 - auc) for auc in aucs])
        accuracies = np.mean(truth == guess), balanced_accuracy_score(truth, guess)
        return *accuracies, np.mean(aucs), reflected

    deleted = deletion_groups(pd.Series(slides))
    expected = np.array([figures(deleted != group) for group in range(-1, deleted.max() + 1)])
    expected[1:] = expected[0] + np.sqrt(2) * (expected[1:] - expected[0])
    result = centre_prediction(features, centres, slides)
    ours = [result.accuracy, result.balanced_accuracy, result.auc, result.reflected_auc]
    assert_allclose([each.values() for each in ours], expected.T, atol=1e-9)
    assert result.no_signal_accuracy == slide_counts[0] / sum(slide_counts)
    assert result.no_signal_balanced_accuracy == 1 / len(slide_counts)


def test_slides_that_can_be_memorised_do_not_pass_for_centres():
    features, centres, slides = cohort((20, 20), signal=0, dimensions=100)
    grouped = centre_prediction(features, centres, slides)
    assert grouped.auc.low < grouped.no_signal_auc < grouped.auc.high
    assert grouped.reflected_auc.value > grouped.auc.value
    assert centre_prediction(features, centres, np.arange(len(slides))).auc.low > 0.9


def test_a_correction_is_refitted_on_each_folds_training_rows():
    features, centres, slides = cohort((15, 15), signal=3)
    fitted_on = []

    def refit(training):
        fitted_on.append(training)
        return Corrected(ComBat().fit(features, centres=centres, rows=training), features, centres)

    assert centre_prediction(features, centres, slides).auc.low > 0.9
    assert centre_prediction(features, centres, slides, refit=refit).auc.high < 0.9
    assert_array_equal(np.bincount(np.concatenate(fitted_on)), np.full(len(slides), 4))
    for training in fitted_on:
        assert not set(slides[training]) & set(np.delete(slides, training))


def test_neither_the_shard_map_nor_a_constant_feature_changes_the_result():
    def backwards(work, shared, shards):
        work, shared = pickle.loads(pickle.dumps((work, shared)))
        return reversed([work(shared, shard) for shard in reversed(shards)])

    features, centres, slides = cohort((6, 6, 6), signal=0.5)
    padded = np.c_[features, np.full(len(slides), 0.1)]
    expected = centre_prediction(features, centres, slides)
    assert centre_prediction(padded, centres, slides, shard_map=backwards) == expected


@pytest.mark.parametrize(
    ("slide_counts", "reason"),
    [
        ((9,), "two centres, and the tiles come from 'A'"),
        ((9, 1, 9), "come from 'B' to both train and test"),
        ((2, 2), "too few for 5 folds"),
        ((3, 2), "no fold holds two centres"),
    ],
)
def test_a_lopsided_cohort_is_refused_with_the_reason(slide_counts, reason):
    with pytest.raises(NotComputableError, match=reason):
        centre_prediction(*cohort(slide_counts, signal=1))


def test_groups_are_patients_where_known_and_else_slides():
    barcodes = ["TCGA-E9-A1R5-01Z-00-DX1", "TCGA-E9-A1R5-01Z-00-DX2", "TCGA-E9-A1R6-01Z-00-DX1"]
    manifest = pd.DataFrame(
        {
            "slide_id": ["1", "1", "2", "007", *barcodes, "long_slide_name_1", "long_slide_name_2"],
            "patient_id": ["007", None, "007", *[None] * 6],
        }
    )
    assert pd.factorize(fold_groups(manifest))[0].tolist() == [0, 0, 0, 1, 2, 2, 3, 4, 5]
    assert len(set(fold_groups(manifest[["slide_id"]]))) == 7
    assert len(set(fold_groups(manifest[["patient_id"]].dropna()))) == 1
    with pytest.raises(NotComputableError, match="7 tiles have neither"):
        fold_groups(manifest[["patient_id"]])


def test_the_callers_features_stay_as_they_are():
    # Five slides, each with both centres: every fold's test rows are one run, read as a view.
    features = np.random.default_rng(0).normal(3, 2, (50, 4)).astype(np.float32)
    before = features.copy()
    centre_prediction(features, np.tile(["A", "B"], 25), np.repeat(list("vwxyz"), 10))
    assert (features == before).all()
