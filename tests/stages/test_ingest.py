import subprocess
import sys

import lance
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pandas.testing import assert_frame_equal

import cohorts
from histogauge.errors import InputError
from histogauge.stages import ingest as stage
from histogauge.stages import tile_writing
from histogauge.store.cohorts import Cohort, CohortWriter, read_images
from histogauge.store.store import Store
from histogauge.tiles.sources import storage
from histogauge.tiles.sources.slides import coverage
from tile_sources import GLASS, encoded, tissue, write, write_slide, write_tiles

IMAGES = [encoded(tissue(seed)) for seed in range(7)]


@pytest.fixture
def store(tmp_path):
    return tmp_path / "store"


@pytest.fixture
def ingest(store, monkeypatch):
    monkeypatch.setattr(tile_writing, "_SHARD_TILES", 2)
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    return lambda source, name="c", **options: stage.ingest(source, name, store=store, **options)


@pytest.fixture
def folder(tmp_path):
    return write_tiles(tmp_path / "tiles", *(f"{'ab'[n > 2]}/{n}.png" for n in range(7)))


def stored(store, name="c"):
    """The manifest, and the image of each of its rows."""
    cohort = Cohort.open(Store(store), name)
    return cohort.listing.reset_index(drop=True), read_images(cohort.dataset, cohort.listing.index)


def snapshot(folder):
    return {each: each.is_file() and each.read_bytes() for each in folder.rglob("*")}


def test_original_bytes_are_stored_once(ingest, folder, store):
    result = ingest(folder)
    assert (result.tiles, result.distinct, result.unchanged) == (7, {"labels": 2}, False)
    assert stored(store)[1] == IMAGES
    before = snapshot(store)
    assert ingest(folder).unchanged
    assert snapshot(store) == before
    write(folder / "b/wide.jpg", tissue(9, 20, 30))
    assert ingest(folder).tiles == 8
    sides = Cohort.open(Store(store), "c").dataset.to_table(columns=["width", "height"])
    assert sides.to_pylist()[-1] == {"width": 30, "height": 20}


def test_an_unreadable_image_is_set_aside(ingest, folder):
    write(folder / "a/1.png", IMAGES[1][:99])
    result = ingest(folder)
    assert (result.tiles, list(result.set_aside)) == (6, ["a/1.png"])
    with pytest.raises(InputError, match="1 of 7 tiles"):
        ingest(folder, "strict", max_unreadable=0)


def too_many_unreadable(folder, monkeypatch):
    for name in ("a/0.png", "b/6.png"):
        write(folder / name, b"")
    return folder, pytest.raises(InputError, match=r"2 of 7 tiles.*Nothing was stored")


def server_goes_away(folder, monkeypatch):
    def open_file(location, real=storage.open_file):
        if location.endswith("5.png"):
            raise ConnectionError("reset")
        return real(location)

    monkeypatch.setattr(storage, "open_file", open_file)
    return folder.as_uri(), pytest.raises(InputError, match=r"^Cannot read.*reset.*Nothing was")


def interrupted_at_the_commit(folder, monkeypatch):
    def commit(*_):
        raise KeyboardInterrupt

    write(folder / "a/new.png", tissue(9))
    monkeypatch.setattr(CohortWriter, "commit", commit)
    return folder, pytest.raises(KeyboardInterrupt)


@pytest.mark.parametrize("name", ["c", "new", None], ids=["replaced", "added", "first"])
@pytest.mark.parametrize(
    "mishap", [too_many_unreadable, server_goes_away, interrupted_at_the_commit]
)
def test_a_failed_ingest_leaves_the_store_as_it_was(
    ingest, folder, store, monkeypatch, mishap, name
):
    if name:
        ingest(folder)
    before = snapshot(store)
    source, failing = mishap(folder, monkeypatch)
    with failing:
        ingest(source, name or "c")
    assert snapshot(store) == before


def test_another_source_replaces_a_cohort_only_when_asked(ingest, folder):
    ingest(folder)
    with pytest.raises(InputError, match=r"lacks 7 of its tiles.*--replace"):
        ingest(folder / "a")
    assert ingest(folder / "a", replace=True).tiles == 3


def test_one_id_is_one_image(ingest, folder):
    write(folder / "copy.png", IMAGES[0])
    result = ingest({"tile_id": ["t", "t"], "path": ["a/0.png", "copy.png"]}, root=str(folder))
    assert (result.tiles, result.rows) == (1, 2)
    with pytest.raises(InputError, match="'t' is given to two different images"):
        ingest({"tile_id": ["t", "t"], "path": ["a/0.png", "a/1.png"]}, root=str(folder))


def test_duplicates_and_slides_that_cross_splits_are_reported(ingest):
    table = {
        "image": [*IMAGES[:2], IMAGES[0]],
        "slide": list("aab"),
        "split": ["train", "test", "test"],
    }
    assert ingest(table).notes == [
        "1 tiles are exact duplicates of another, such as '0', '2'.",
        "1 slides occur in more than one split: 'a'.",
        "1 images occur in more than one split.",
    ]


def test_rows_keep_their_images_when_read_in_another_order(ingest, store, tmp_path):
    order = [5, 0, 6, 0, 3, 1]
    table = pa.table({"image": IMAGES, "tile_id": range(7)})
    pq.write_table(table, tmp_path / "a.parquet", row_group_size=3)
    rows = "".join(f"{tile},s{row}\n" for row, tile in enumerate(order))
    ingest(
        tmp_path / "a.parquet", manifest=str(write(tmp_path / "m.csv", f"tile_id,subset\n{rows}"))
    )
    manifest, images = stored(store)
    assert manifest["subset"].tolist() == [f"s{row}" for row in range(6)]
    assert images == [IMAGES[tile] for tile in order]

    ingest(store / "tiles/c.lance", "copy")
    assert_frame_equal(stored(store, "copy")[0], manifest)
    assert stored(store, "copy")[1] == images


@pytest.mark.parametrize("as_blobs", [False, True])
def test_someone_elses_lance_table(ingest, store, tmp_path, as_blobs):
    field = lance.blob_field("image") if as_blobs else pa.field("image", pa.binary())
    schema = pa.schema([field, ("class", pa.int8())])
    table = pa.table([lance.blob_array(IMAGES) if as_blobs else IMAGES, range(7)], schema=schema)
    dataset = lance.write_dataset(
        table, tmp_path / "theirs", max_rows_per_file=3, data_storage_version="2.2"
    )
    ingest(tmp_path / "theirs")
    assert ingest(tmp_path / "theirs").unchanged
    dataset.delete("class = 1")
    ingest(tmp_path / "theirs")
    manifest, images = stored(store)
    assert (manifest["label"].tolist(), images) == (list("023456"), [IMAGES[0], *IMAGES[2:]])


def test_slides_without_tissue_are_listed_and_counted(ingest, tmp_path, monkeypatch):
    slides, blank = tmp_path / "slides", np.full((256, 256, 3), GLASS, np.uint8)
    write_slide(slides / "s1.tiff", tissue(0, 256, 768))
    write_slide(slides / "s2.tiff", blank)
    with monkeypatch.context() as patched:
        result = ingest(slides)
        patched.delattr(coverage, "tissue_shares")
        assert ingest(slides).set_aside == result.set_aside
    assert (result.tiles, list(result.set_aside)) == (3, ["s2.tiff"])
    assert result.notes == ["1 slides gave no tiles and are set aside: 's2.tiff'."]
    write_slide(slides / "s3.tiff", blank)
    with pytest.raises(InputError, match="2 of 3 slides"):
        ingest(slides)


def test_real_tiles(shared, store):
    result = stage.ingest(shared / "data/camelyon16/manifest.csv", "c", store=store)
    assert (result.tiles, result.distinct) == (926, {"labels": 2, "centres": 2, "slides": 31})


def test_ray_stores_the_same_table(ingest, store, tmp_path):
    for seed in range(3):
        write_slide(tmp_path / f"slides/s{seed}.tiff", tissue(seed, 256, 768))
    ingest(tmp_path / "slides")
    code = (
        "import sys; from histogauge.stages import ingest as stage, tile_writing; "
        "tile_writing._SHARD_TILES = 4; "
        "stage.ingest(sys.argv[1], 'ray', store=sys.argv[2], address='local')"
    )
    subprocess.run([sys.executable, "-c", code, tmp_path / "slides", store], check=True)
    assert_frame_equal(stored(store, "ray")[0], stored(store)[0])
    assert stored(store, "ray")[1] == stored(store)[1]


def test_another_folder_with_the_same_file_names_does_not_overwrite_a_cohort(ingest, tmp_path):
    ours, moved, theirs = (
        cohorts.write_tiles(tmp_path / name, seed=int(name == "c")) for name in "abc"
    )
    ingest(ours, "c")
    assert ingest(moved, "c").tiles == 48
    with pytest.raises(InputError, match="another image as its tile"):
        ingest(theirs, "c")
