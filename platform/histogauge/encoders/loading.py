"""From a resolved record to its model, whichever library builds it."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

import torch
from torch import nn

from histogauge.encoders import changes, factories, hub, timm_models, transformers_models
from histogauge.encoders.pooling import PlainPooled, Pooled, TimmPooled, TransformersPooled
from histogauge.encoders.spec import Encoder
from histogauge.encoders.weights import Files, first_line
from histogauge.errors import InputError

_POOLED = {"timm": TimmPooled, "transformers": TransformersPooled}


def load(encoder: Encoder, pretrained: bool = True) -> Pooled:
    """The model on the CPU, from normalised images to one vector each."""
    if encoder.library == "factory":
        model = factories.load(encoder)
        library = type(model).__module__.partition(".")[0]
        if not pretrained:
            _forget(model)
    else:
        model, library = _load_checkpoint(encoder, pretrained), encoder.library
    pooled = _POOLED.get(library, PlainPooled)(model, encoder.pooling).eval()
    for adaptation in encoder.adaptations if pretrained else ():
        changes.apply(pooled, adaptation, encoder)
    side, recipe = pooled.fixed_side(), encoder.preprocessing
    if side and recipe and side != recipe.crop:
        raise InputError(
            f"{encoder.name} takes images of {side} pixels, but its preprocessing crops "
            f"{recipe.crop}. Set `crop` to {side}."
        )
    if recipe and recipe.crop < (least := _least_side(pooled)):
        raise InputError(
            f"{encoder.name} needs images of at least {least} pixels, but its preprocessing crops "
            f"{recipe.crop}. Raise `resize` and `crop`."
        )
    return pooled


def _least_side(model: nn.Module) -> int:
    """One patch of the first convolution."""
    first = next((each for each in model.modules() if isinstance(each, nn.Conv2d)), None)
    return max(first.kernel_size) if first and first.padding == (0, 0) else 1


def untrained(encoder: Encoder, files: Files | None = None) -> nn.Module:
    """The architecture of a timm or transformers model, with random weights."""
    if encoder.library == "timm":
        return timm_models.build(encoder)
    kind, config, options = transformers_models.blueprint(encoder, files)
    model = kind(config, **options)
    return getattr(model, "vision_model", model)


def skeleton(encoder: Encoder) -> nn.Module:
    """Its layers alone. A catalogue record need not be resolved, nor its weights fetched."""
    if encoder.library == "factory":
        return factories.load(encoder)
    files = hub.at_hand(encoder) if encoder.revision else None
    with _building(encoder, files):
        # Some constructors read a tensor's values, which the meta device does not have.
        with suppress(RuntimeError), torch.device("meta"):
            return untrained(encoder, files)
        return untrained(encoder, files)


def _forget(model: nn.Module) -> None:
    """A factory cannot be asked for an untrained model, so its layers start anew."""
    for each in model.parameters():
        nn.init.trunc_normal_(each, std=0.02) if each.ndim > 1 else nn.init.ones_(each)
    for name, each in model.named_parameters():
        if name.endswith("bias"):
            nn.init.zeros_(each)
    for module in model.modules():
        getattr(module, "reset_parameters", lambda: None)()


def _load_checkpoint(encoder: Encoder, pretrained: bool) -> nn.Module:
    files = hub.locate(encoder)
    with _building(encoder, files):
        if not pretrained:
            return untrained(encoder, files)
        library = timm_models if encoder.library == "timm" else transformers_models
        return library.load(encoder, files)


@contextmanager
def _building(encoder: Encoder, files: Files | None) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (AssertionError, ImportError, OSError, RuntimeError, TypeError, ValueError) as error:
        also = f", and the files in {files.folder}" if files else ""
        raise InputError(
            f"Cannot build {encoder.name} as {encoder.architecture!r} ({first_line(error)}). "
            f"Check its `architecture` and `arguments`{also}."
        ) from error
