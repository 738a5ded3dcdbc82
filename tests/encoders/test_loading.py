import fractions

import pytest
import timm
import torch
from safetensors.torch import load_file, save_file
from torch.nn import functional
from torch.testing import assert_close

from encoders.small_encoders import (
    NETWORKS,
    choice,
    features,
    images,
    published,
    save_as_on_the_hub,
    shaken,
    small,
)
from histogauge.encoders.catalogue import CATALOGUE
from histogauge.encoders.loading import load
from histogauge.encoders.resolve import resolve
from histogauge.encoders.tuning import tune
from histogauge.errors import InputError

FAMILIES = ["uni", "virchow2", "ctranspath", "conch", "conch-v1.5", "phikon", "midnight"]
# The class token and the registers.
PREFIXES = {"uni2-h": 9, "virchow2": 5, "h-optimus-0": 5, "h0-mini": 5, "virchow": 1, "midnight": 1}


@pytest.fixture(autouse=True)
def no_gradients():
    with torch.no_grad():
        yield


def tokens_of(name, model, batch):
    if CATALOGUE[name].library == "transformers":
        return model(pixel_values=batch).last_hidden_state
    return model.forward_features(batch)


@pytest.mark.parametrize("name", [n for n in NETWORKS if not CATALOGUE[n].met_real_weights])
def test_a_folder_and_a_bare_file_give_the_saved_model(name, tmp_path):
    model, record = small(name), CATALOGUE[name]
    folder = save_as_on_the_hub(name, model, tmp_path / "folder")
    file = next(each for each in folder.iterdir() if each.suffix != ".json")
    saved = load_file(file) if file.suffix == ".safetensors" else torch.load(file)
    torch.save({"state_dict": {f"module.{k}": v for k, v in saved.items()}}, tmp_path / "bare.pth")

    batch = images(record.preprocessing.crop)
    tokens = tokens_of(name, model, batch)
    if record.pooling == "cls+mean":
        wanted = torch.cat([tokens[:, 0], tokens[:, PREFIXES[name] :].mean(1)], dim=1)
    else:
        wanted = tokens[:, 0] if record.pooling == "cls" else model.forward_head(tokens)
    assert_close(features(choice(name, folder)), wanted)
    assert_close(features(choice(name, tmp_path / "bare.pth")), wanted)


@pytest.mark.parametrize(("name", "prefix"), PREFIXES.items())
def test_the_mean_is_of_the_patches_alone(name, prefix, tmp_path):
    model = small(name)
    tokens = tokens_of(name, model, images())
    assert tokens.shape[1] == prefix + 16 * 16
    asked = choice(name, save_as_on_the_hub(name, model, tmp_path), pooling="mean")
    assert_close(features(asked), tokens[:, -16 * 16 :].mean(dim=1))


@pytest.mark.parametrize("name", FAMILIES)
@pytest.mark.parametrize("fault", ["renamed", "further"])
def test_a_stray_tensor_is_refused_by_name(name, fault, tmp_path):
    saved = published(name, small(name))
    key = next(key for key in saved if key.endswith("norm.weight"))
    saved[key.replace("weight", "gain")] = saved.pop(key) if fault == "renamed" else saved[key]
    torch.save(saved, tmp_path / "weights.pth")
    problem = r"lack '[\w.]*norm\.weight'" if fault == "renamed" else r"unknown '[\w.]*norm\.gain'"
    with pytest.raises(InputError, match=problem):
        features(choice(name, tmp_path / "weights.pth"))


@pytest.mark.parametrize("name", [name for name in FAMILIES if name != "ctranspath"])
def test_another_patch_size_is_refused_by_name(name, tmp_path):
    save_as_on_the_hub(name, small(name, patch_size=32), tmp_path)
    with pytest.raises(InputError, match=r"another shape for .*patch_embed\w*\.proj\w*\.weight"):
        features(choice(name, tmp_path))


@pytest.mark.parametrize(
    ("name", "pooling"),
    [(name, pooling) for name in FAMILIES for pooling in ("native", "cls", "mean", "cls+mean")]
    + [("resnet18", "native"), ("resnet18", "mean")],
)
def test_tuning_leaves_the_features_as_they_are(name, pooling, tmp_path, monkeypatch):
    monkeypatch.setattr("histogauge.metrics.tensors.onednn_pays", lambda: pooling != "mean")
    encoder = resolve(
        choice(name, save_as_on_the_hub(name, small(name), tmp_path), pooling=pooling)
    )
    if name == "ctranspath" and "cls" in pooling:
        with pytest.raises(InputError, match="no class token"):
            load(encoder)
        return
    model, batch = load(encoder), images(encoder.preprocessing.crop)
    plain = model(batch)
    tune(model, torch.device("cpu"), "fp32")
    with torch.inference_mode():
        tuned = model(batch.contiguous(memory_format=torch.channels_last))
    assert functional.cosine_similarity(tuned, plain).min() > 0.9999
    assert_close(tuned, plain, rtol=1e-3, atol=1e-3)


def test_an_image_smaller_than_a_patch_is_refused(tmp_path):
    folder = save_as_on_the_hub("phikon-v2", small("phikon-v2"), tmp_path)
    with pytest.raises(InputError, match="at least 16 pixels, but its preprocessing crops 15"):
        load(resolve(choice("phikon-v2", folder, preprocessing={"resize": 15})))


def test_the_authors_ctranspath_file_loads_as_the_port_does(tmp_path):
    model = small("ctranspath")
    saved = model.state_dict()
    for stage in (1, 2, 3):
        for end in ("reduction.weight", "norm.weight", "norm.bias"):
            moved = saved.pop(f"layers.{stage}.downsample.{end}")
            saved[f"layers.{stage - 1}.downsample.{end}"] = moved
    saved["layers.0.blocks.1.attn_mask"] = torch.zeros(64, 49, 49)
    saved["layers.0.blocks.0.attn.relative_position_index"] = torch.zeros(49, 49)
    torch.save({"model": saved}, tmp_path / "ctranspath.pth")

    stem = {key: each.shape for key, each in saved.items() if key.startswith("patch_embed.proj")}
    assert stem["patch_embed.proj.0.weight"] == (3, 3, 3, 3)
    assert stem["patch_embed.proj.3.weight"] == (6, 3, 3, 3)
    assert stem["patch_embed.proj.4.running_mean"] == (6,)
    assert stem["patch_embed.proj.6.weight"] == (24, 6, 1, 1)
    assert_close(features(choice("ctranspath", tmp_path)), model(images()))


@pytest.mark.parametrize("name", ["conch", "conch-v1.5"])
def test_conch_pools_by_attention_with_eight_heads(name, tmp_path):
    model = small(name)
    saved = model.state_dict()
    pooler = {key.removeprefix("attn_pool_contrast."): each for key, each in saved.items()}

    def normed(values, layer):
        weight, bias = pooler[f"{layer}.weight"], pooler[f"{layer}.bias"]
        return functional.layer_norm(values, weight.shape, weight, bias)

    query = normed(pooler["query"][0], "ln_q")
    tokens = normed(model.forward_features(images(448)), "ln_k")
    if name == "conch":
        weights = [pooler[f"attn.{each}_proj_weight"] for each in "qkv"]
        biases = pooler["attn.in_proj_bias"].chunk(3)
        out = pooler["attn.out_proj.weight"], pooler["attn.out_proj.bias"]
    else:
        weights = [pooler["to_q.weight"], *pooler["to_kv.weight"].chunk(2)]
        biases, out = [None] * 3, [pooler["to_out.weight"]]
    projected = map(functional.linear, (query, tokens, tokens), weights, biases)
    heads = [
        torch.einsum("bt,btd->bd", (keys @ asked / len(asked) ** 0.5).softmax(dim=1), values)
        for asked, keys, values in zip(*(each.chunk(8, -1) for each in projected), strict=True)
    ]
    wanted = normed(functional.linear(torch.cat(heads, dim=1), *out), "ln_contrast")

    found = features(choice(name, save_as_on_the_hub(name, model, tmp_path)))
    assert_close(found, wanted, rtol=1e-4, atol=1e-4)


def test_conch_v15_stretches_its_positions_a_tenth_of_a_patch_too_far():
    model = small("conch-v1.5")
    trunk = small("uni")
    trunk.load_state_dict(model.trunk.state_dict())
    grid = trunk.pos_embed[:, 1:].mT.reshape(1, 48, 14, 14)
    grid = functional.interpolate(grid, scale_factor=28.1 / 14, mode="bicubic")
    positions = torch.cat([trunk.pos_embed[:, :1], grid.flatten(2).mT], dim=1)
    trunk.set_input_size(448)
    trunk.pos_embed.copy_(positions)
    assert_close(model.forward_features(images(448)), trunk.forward_features(images(448)))


def test_conch_v15_is_picked_from_beside_the_slide_encoder(tmp_path):
    model = small("conch-v1.5")
    save_file({"slide": torch.zeros(1)}, tmp_path / "model.safetensors")
    with pytest.raises(InputError, match=r"conch_v1_5_pytorch_model\.bin"):
        resolve(choice("conch-v1.5", tmp_path))
    save_as_on_the_hub("conch-v1.5", model, tmp_path)
    assert features(choice("conch-v1.5", tmp_path)).shape == (2, 768)


@pytest.mark.parametrize("architecture", ["test_vit", "test_resnet", "test_efficientnet"])
def test_a_bare_file_takes_a_timm_architecture_and_loses_its_classifier(architecture, tmp_path):
    model = shaken(timm.create_model(architecture, num_classes=7)).half()
    torch.save(model.state_dict(), tmp_path / "mine.pt")
    model.float().reset_classifier(0)
    asked = {"model": tmp_path / "mine.pt", "architecture": architecture}
    assert_close(features(asked | {"preprocessing": {"resize": 160}}), model(images(160)))


def test_a_timm_folder_says_what_it_is(tmp_path):
    arguments = {"depth": 1, "reg_tokens": 2, "dynamic_img_size": False}
    model = shaken(timm.create_model("test_vit", **arguments))
    timm.models._hub.save_for_hf(model, tmp_path, model_args=arguments, safe_serialization=True)
    assert_close(features(tmp_path), model.forward_features(images(160))[:, 0])
    with pytest.raises(InputError, match="Set `crop` to 160"):
        features({"model": tmp_path, "preprocessing": {"crop": 128}})


def test_shards_load_together_and_none_may_lack(tmp_path):
    model = small("phikon-v2")
    model.save_pretrained(tmp_path, max_shard_size="100KB")
    wanted = model(images()).last_hidden_state[:, 0]
    assert_close(features(choice("phikon-v2", tmp_path)), wanted)
    next(tmp_path.glob("model-00002-*")).unlink()
    with pytest.raises(InputError, match="lacks 1 of the weights' shards"):
        resolve(choice("phikon-v2", tmp_path))


def test_a_vit_is_loaded_without_drawing_random_numbers(tmp_path):
    encoder = resolve(choice("uni2-h", save_as_on_the_hub("uni2-h", small("uni2-h"), tmp_path)))
    before = torch.get_rng_state()
    load(encoder)
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.parametrize(
    ("write", "problem"),
    [
        (lambda file: torch.save({"x": fractions.Fraction(1)}, file), "could run code"),
        (lambda file: torch.save([torch.zeros(1)], file), "not a set of named tensors"),
        (lambda file: file.write_bytes(b""), "Cannot read"),
        (lambda file: file.write_bytes(b'\xff\0\0\0\0\0\0\0{"cut'), "Cannot read"),
        (lambda file: file.write_text("version https://git-lfs"), "[Dd]ownload it again"),
    ],
)
def test_a_file_that_holds_no_weights_is_refused(write, problem, tmp_path):
    write(tmp_path / "weights.pth")
    with pytest.raises(InputError, match=problem):
        features(choice("uni", tmp_path / "weights.pth"))


@pytest.mark.parametrize(
    ("fields", "problem"),
    [
        ({"architecture": "vit_smal_patch16_224"}, "Did you mean 'vit_small_patch16_224'"),
        ({"arguments": {"dept": 2}}, "dept"),
        ({"arguments": {"pretrained": True}}, "Leave 'pretrained' out"),
    ],
)
def test_a_wrong_architecture_is_explained(fields, problem, tmp_path):
    save_as_on_the_hub("uni", small("uni"), tmp_path)
    with pytest.raises(InputError, match=problem):
        features(choice("uni", tmp_path, **fields))
