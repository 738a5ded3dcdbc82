import pytest

from histogauge.errors import InputError
from histogauge.study.job_files import load_job, shipped_jobs


@pytest.fixture
def load(tmp_path):
    def written(text, *overrides):
        (tmp_path / "job.yaml").write_text(text, encoding="utf-8")
        return load_job(tmp_path / "job.yaml", overrides)

    return written


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("cohorts: {a: x}\nencodres: [x]", "'encodres'. Did you mean 'encoders'"),
        (
            "cohorts: {a: x}\nrobustness: {desing: all}",
            "'robustness.desing'. Did you mean 'design'",
        ),
        ("cohorts: {a: {source: x, patern: y}}", "Did you mean 'pattern'"),
        ("cohorts: {a: x}\nencoders: [{model: x, polling: cls}]", "Did you mean 'pooling'"),
        (
            "cohorts: {a: x}\nencoders: [{model: x, preprocessing: {corp: 3}}]",
            "Did you mean 'crop'",
        ),
        ("cohorts: {a: x}\ncorrections: [{remove: colour, comabt: true}]", "Did you mean 'combat'"),
        ("cohorts: {a: x}\nrobustness: {k: 0}", "robustness.k: .* greater than or equal to 1"),
        ("cohorts: {a: x}\ndevice: gpu", "device: .*'cuda'"),
        ("encoders: [x]", "'cohorts' is missing"),
        ("cohorts: {a: x, a: y}", "'a' occurs twice"),
        ("cohorts: {../a: x}", "cannot name a cohort"),
        ("cohorts: [", "not valid YAML"),
        ("just words", "not a job"),
        ("cohorts: {a: x}\ncorrections: [{remove: colour, fit: per-centre}]", "shifts the centres"),
        (
            "cohorts: {a: x}\ncorrections: [{combat: true, fit: half-centres}]",
            "ComBat can correct only",
        ),
    ],
)
def test_a_mistake_names_its_key_and_the_remedy(load, text, message):
    with pytest.raises(InputError, match=message):
        load(text)


def test_names_stay_as_written_and_numbers_become_numbers(load):
    job = load(
        "\ufeffname: no\r\ncohorts: {007: x}\r\nrobustness: {k: 011}\r\nshortcut: True\r\n"
        "encoders: [{model: m, arguments: {depth: 2, eps: 1e-5, bias: False, act: gelu}}]"
    )
    assert (job.name, list(job.cohorts), job.robustness.k, job.shortcut.repeats) == (
        "no",
        ["007"],
        11,
        20,
    )
    assert job.encoders[0].arguments == {"depth": 2, "eps": 1e-5, "bias": False, "act": "gelu"}


def test_a_python_tag_is_just_text(load):
    assert load("cohorts: {a: x}\nname: !!python/name:os.getcwd x").name == "x"


def test_paths_count_from_the_file_and_overrides_from_here(load, tmp_path, monkeypatch):
    (tmp_path / "here/tiles").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "here")
    job = load("cohorts: {a: tiles, b: tiles}\nstore: kept", "cohorts.b=tiles", "name=tiles")
    assert [each.source for each in job.cohorts.values()] == [
        f"{tmp_path}/tiles",
        f"{tmp_path}/here/tiles",
    ]
    assert (job.store, job.name) == (f"{tmp_path}/kept", "tiles")


def test_overrides_reach_into_lists_switches_and_shorthands(load):
    job = load(
        "cohorts: {a: x}\nencoders: [one, two]\nshortcut: true",
        *("encoders.1=three", "encoders.0.pooling=mean", "cohorts.a.k=5"),
        *("shortcut.repeats=2", "robustness=false"),
    )
    assert [(each.model, each.pooling) for each in job.encoders] == [
        ("one", "mean"),
        ("three", None),
    ]
    assert (job.shortcut.repeats, job.robustness, job.cohorts["a"].k) == (2, None, 5)
    assert job.cohorts["a"].source.endswith("/x")
    with pytest.raises(InputError, match="KEY=VALUE"):
        load("cohorts: {a: x}", "seed")


@pytest.mark.parametrize("name", shipped_jobs())
def test_shipped_jobs_are_valid_and_described(name):
    assert load_job(name).description


def test_a_bare_key_asks_for_the_defaults(load):
    job = load("cohorts:\n  a:\nencoders:\nrobustness:\nshortcut:\nfrechet: null")
    assert (job.analyses(), job.encoders, job.frechet) == (["robustness", "shortcut"], [], None)


@pytest.mark.parametrize("key", ["encoders", "references", "corrections"])
def test_false_empties_a_list(key):
    assert getattr(load_job({"cohorts": {"c": None}, key: False}, ()), key) == []
