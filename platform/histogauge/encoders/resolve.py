"""From what the user asked for to a complete record, with its weights fetched and pinned."""

import json
import os
import re
from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from histogauge.encoders import adapted, declared, factories, hub, weights
from histogauge.encoders.catalogue import BY_HUB_ID, CATALOGUE, hub_id_of
from histogauge.encoders.spec import (
    Adaptation,
    Encoder,
    EncoderChoice,
    Preprocessing,
    PreprocessingChoice,
    factory_parts,
)
from histogauge.errors import InputError, suggestion
from histogauge.tiles.transforms.names import canonical
from histogauge.validation import validated

# A name, hub id, path or factory; or the fields of an EncoderChoice.
Choice = str | os.PathLike[str] | EncoderChoice | Mapping[str, Any]

_HASH = "sha256:"  # begins the revision of local weights
# YAML reads 1e-5 as text.
_EXPONENT = re.compile(r"-?\d+(\.\d*)?e[-+]?\d+")


def as_choice(choice: Choice) -> EncoderChoice:
    if isinstance(choice, str | os.PathLike):
        return EncoderChoice(str(choice))
    fields: Any = vars(choice) if isinstance(choice, EncoderChoice) else choice
    if isinstance(fields, Mapping):
        fields = {name: _plain(value) for name, value in fields.items()}
    return validated(EncoderChoice, fields, "The encoder")


def _plain(value: Any) -> Any:
    if isinstance(value, Preprocessing | PreprocessingChoice):
        return asdict(value)
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def resolve(asked: Choice) -> Encoder:
    choice = as_choice(asked)
    if found := _adapted(choice):
        base, changes = resolve(found[0]), found[1]
        # With no tensors to put in, nothing else would notice that a head's base was replaced.
        pinned = found[0].revision or ""
        is_hashed = pinned.startswith(_HASH) and base.revision.startswith(_HASH)
        if is_hashed and pinned != base.revision and not changes.digest and not base.source:
            raise changes.misfit(base.weights)
        description = f"{found[0].model}, adapted by {changes.strategy}"
        changed = (*base.adaptations, changes) if changes.digest else base.adaptations
        return replace(base, description=description, adaptations=changed)
    record = _record(choice)
    record = replace(record, name=choice.name or record.name)
    if choice.transform:
        record = replace(record, transform=canonical(choice.transform))
    if not record.is_network:
        return record

    record = _overridden(record, choice)
    if record.library == "factory":
        record = replace(
            record, arguments=_arguments(choice), preprocessing=_preprocessing(choice, None)
        )
        return factories.pinned(record)
    files = hub.locate(record)
    record = declared.with_architecture(record, files)
    own = record.preprocessing or declared.preprocessing(record, files)
    return replace(
        record,
        arguments=record.arguments | _arguments(choice),
        preprocessing=_preprocessing(choice, own),
        revision=weights.version(record, files),
        weight_bytes=sum(file.stat().st_size for file in files.weights),
    )


def needs_download(asked: Choice) -> bool:
    """Whether `resolve` would go to the hub. A wrong name, path or gate is refused here already."""
    choice = as_choice(asked)
    if found := _adapted(choice):
        return needs_download(found[0])
    if not (record := _record(choice)).is_network:
        return False
    record = _overridden(record, choice)
    if needed := bool(record.weights) and hub.at_hand(record) is None:
        hub.check_access(record)
    return needed


def _adapted(choice: EncoderChoice) -> tuple[EncoderChoice, Adaptation] | None:
    """If it names an adapted model: its base with the choice's own settings, and its changes."""
    if choice.model.lower() in CATALOGUE:
        return None
    location = choice.model.rstrip("/") if "://" in choice.model else _absolute(choice.model)
    if (saved := adapted.find(location)) is None:
        return None
    if saved.base is None:
        raise InputError(f"{choice.model} is a head for imported features, and holds no encoder.")
    if saved.base.runs_own_code and not choice.trust_remote_code:
        raise InputError(
            f"{choice.model} was adapted from {saved.base.model}, which runs Python code of its "
            "own. If you trust it, set `trust_remote_code: true` or pass --trust-remote-code."
        )
    blank = vars(EncoderChoice(choice.model))
    own = {name: value for name, value in vars(choice).items() if value != blank[name]}
    own["arguments"] = saved.base.arguments | choice.arguments
    if choice.preprocessing and (trained := saved.base.preprocessing):
        merged = choice.preprocessing.over(trained.over(None))
        own["preprocessing"] = PreprocessingChoice(**asdict(merged))
    return replace(replace(saved.base, name=choice.model), **own), saved.adaptation(location)


def pinned_choice(asked: Choice, encoder: Encoder) -> EncoderChoice:
    """A choice that gives `encoder` again from any folder, whatever its record says by then."""
    choice = as_choice(asked).under(Path.cwd())
    if not (encoder.is_network and encoder.preprocessing):
        return choice
    return replace(
        choice,
        revision=encoder.revision,
        pooling=encoder.pooling,
        preprocessing=PreprocessingChoice(**asdict(encoder.preprocessing)),
    )


def _record(choice: EncoderChoice) -> Encoder:
    model = choice.model
    if model.lower() in CATALOGUE:
        return CATALOGUE[model.lower()]
    if factory := factory_parts(model):
        source = _absolute(factory[0]) if factory[0].endswith(".py") else factory[0]
        return Encoder(model, "factory", "", architecture=factory[1], source=source)
    if Path(model).expanduser().exists() or model.startswith(("/", ".", "~")):
        return Encoder(model, "timm", _absolute(model))
    if re.fullmatch(r"[\w.-]+/[\w.-]+", hub_id := hub_id_of(model)):
        return BY_HUB_ID.get(hub_id.lower()) or Encoder(model, "timm", hub_id)
    if choice.weights and choice.architecture:
        return Encoder(model, "timm", "")
    raise InputError(
        f"{model!r} is not a catalogue encoder, a hub id (owner/model), a path or a factory "
        f"(file.py:function). {suggestion(model, CATALOGUE)}"
    )


def _absolute(path: str) -> str:
    # Links stay as they are: a file of the hub cache points to a blob with no config beside it.
    return os.path.abspath(Path(path).expanduser())  # noqa: PTH100


def _overridden(record: Encoder, choice: EncoderChoice) -> Encoder:
    if choice.architecture:
        if record.library == "factory":
            raise InputError(f"{choice.model} builds its own model. Leave `architecture` out.")
        record = replace(record, library="timm", architecture=choice.architecture, arguments={})
    is_rebuilt = choice.architecture or choice.arguments
    pooling = choice.pooling or record.pooling
    sources = choice.pretrained_on
    return replace(
        record,
        weights=_absolute(choice.weights) if choice.weights else record.weights,
        revision=choice.revision or "",
        pooling=pooling,
        precision=choice.precision,
        trust_remote_code=choice.trust_remote_code,
        licence=choice.licence or record.licence,
        pretrained_on=record.pretrained_on if sources is None else sources,
        parameters=0 if is_rebuilt else record.parameters,
        width=0 if is_rebuilt or pooling != record.pooling else record.width,
    )


def _arguments(choice: EncoderChoice) -> dict[str, Any]:
    try:
        plain = json.loads(json.dumps(choice.arguments))
    except TypeError as error:
        raise InputError(
            f"The `arguments` of {choice.model} cannot be stored ({error}). Give numbers, text "
            "and lists, and name a layer in text, such as 'SwiGLUPacked'."
        ) from None
    return {
        name: float(value) if isinstance(value, str) and _EXPONENT.fullmatch(value) else value
        for name, value in plain.items()
    }


def _preprocessing(choice: EncoderChoice, own: Preprocessing | None) -> Preprocessing:
    if choice.preprocessing:
        return choice.preprocessing.over(own)
    if own is None:
        raise InputError(
            f"Nothing says how to prepare an image for {choice.model}. Give it a `preprocessing` "
            f"in a job file; `preprocessing: {{}}` means {Preprocessing()}."
        )
    return own
