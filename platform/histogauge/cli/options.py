"""The options that several commands share."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import fields
from functools import wraps
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Option

from histogauge.errors import InputError
from histogauge.tiles.sources import Options
from histogauge.tiles.sources.options import flag

Store = Annotated[
    str | None,
    Option(
        help="A folder or an object-store URI.",
        show_default="$HISTOGAUGE_STORE or ./histogauge-store",
    ),
]
Address = Annotated[
    str | None, Option(help="A Ray cluster to join, or 'local' to use Ray even for small work.")
]
Device = Annotated[Literal["auto", "cpu", "cuda"], Option(help="Where torch computes.")]
Json = Annotated[bool, Option("--json", help="Print one JSON document and nothing else.")]
Seed = Annotated[int, Option(min=0, help="Seeds every random draw.")]
Group = Annotated[
    Literal["slide", "patient", "tile"],
    Option(help="What is independent. 'tile' states that tiles need no slide ids."),
]
Centre = Annotated[str, Option(help="The column that stands for the centre, such as scanner.")]
Columns = Annotated[
    list[str] | None,
    Option("--column", metavar="ROLE=NAME", help="Name a manifest's column: centre=Hospital."),
]
MaxUnreadable = Annotated[
    float, Option(min=0, max=1, help="Fail if a larger share of tiles must be set aside.")
]
Command = Callable[..., None]


def pairs(given: list[str] | None) -> dict[str, str]:
    if malformed := [each for each in given or () if "=" not in each]:
        raise InputError(f"Write {malformed[0]!r} as KEY=VALUE, such as centre=Hospital.")
    return {key: value for key, _, value in (each.partition("=") for each in given or ())}


def refuse_overwriting(out: Path | None, *inputs: Path | None) -> None:
    if out and out.resolve() in [each.resolve() for each in inputs if each]:
        raise InputError(
            f"Writing {out} would overwrite a file of this same command. Choose another."
        )


def names(given: list[str] | None) -> list[str]:
    return [name.strip() for each in given or () for name in each.split(",")]


def gathered(name: str, gather: Callable[..., Any]) -> Callable[[Command], Command]:
    """Give a command the parameters of `gather`, and hand it their result as `name`."""
    added = inspect.signature(gather).parameters

    def decorate(command: Command) -> Command:
        @wraps(command)
        def with_options(**given: Any) -> None:
            result = gather(**{each: given.pop(each) for each in added})
            command(**given, **{name: result})

        own = [each for each in inspect.signature(command).parameters.values() if each.name != name]
        merged = [each.replace(kind=each.KEYWORD_ONLY) for each in (*own, *added.values())]
        with_options.__signature__ = inspect.Signature(merged)  # type: ignore[attr-defined]
        with_options.__annotations__ = {each.name: each.annotation for each in merged}
        return with_options

    return decorate


def _source_options(**given: Any) -> dict[str, Any]:
    return {
        name: pairs(value) if isinstance(value, list) else value
        for name, value in given.items()
        if value is not None
    }


def _source_parameter(field: Any) -> inspect.Parameter:
    repeated = field.type == Mapping[str, str]
    name = flag(field.name.removesuffix("s") if repeated else field.name)
    option = Option(name, help=field.metadata["help"], rich_help_panel="Reading the source")
    kind = Annotated[list[str] | None if repeated else field.type, option]  # type: ignore[valid-type]
    return inspect.Parameter(
        field.name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=kind
    )


_source_options.__signature__ = inspect.Signature(list(map(_source_parameter, fields(Options))))  # type: ignore[attr-defined]
with_source_options = gathered("options", _source_options)


def _about_encoder(help: str) -> Any:
    return Option(help=help, rich_help_panel="The encoder")


def _encoder_settings(
    weights: Annotated[Path | None, _about_encoder("A local copy of its weights.")] = None,
    pooling: Annotated[
        Literal["native", "cls", "mean", "cls+mean"] | None, _about_encoder("Instead of its own.")
    ] = None,
    precision: Annotated[
        Literal["fp32", "fp16", "bf16"] | None, _about_encoder("Instead of its own.")
    ] = None,
    resize: Annotated[
        int | None, _about_encoder("Pixels of the shorter side, before the crop.")
    ] = None,
    crop: Annotated[int | None, _about_encoder("Pixels of the centre square that it sees.")] = None,
    transform: Annotated[
        str | None, _about_encoder("Alter tiles first: macenko, blur:2, jpeg:50, …")
    ] = None,
    trust_remote_code: Annotated[
        bool, Option("--trust-remote-code", help="Run its own code.", rich_help_panel="The encoder")
    ] = False,
) -> dict[str, Any]:
    given = {name: value for name, value in locals().items() if value}
    sizes = {name: size for name, size in (("resize", resize), ("crop", crop)) if size is not None}
    others = {name: value for name, value in given.items() if name not in sizes}
    return others | ({"preprocessing": sizes} if sizes else {})


with_encoder_settings = gathered("settings", _encoder_settings)


def _features(
    cohort: Annotated[str | None, Option(help="A cohort in the store; needs --encoder.")] = None,
    encoder: Annotated[str | None, Option(help="A name, a hub id or a folder.")] = None,
    features: Annotated[Path | None, Option(help="Or an .npy file, with its manifest.")] = None,
    manifest: Annotated[
        Path | None, Option(help="A table with a row for each of its rows.")
    ] = None,
    column: Columns = None,
    store: Store = None,
    device: Device = "auto",
    address: Address = None,
) -> dict[str, Any]:
    given = dict(locals())
    del given["column"]
    return given | {"columns": pairs(column)}


def with_encoder(gather: Callable[..., dict[str, Any]]) -> Callable[[Command], Command]:
    """Hands a command `where`: the options of `gather`, with the settings of its encoder."""

    def decorate(command: Command) -> Command:
        @wraps(command)
        def chosen(where: dict[str, Any], settings: dict[str, Any], **given: Any) -> None:
            if settings:
                if not where.get("encoder"):
                    given_first = next(iter(settings.get("preprocessing", settings)))
                    raise InputError(f"{flag(given_first)} needs --encoder.")
                where["encoder"] = {"model": where["encoder"], **settings}
            command(where=where, **given)

        return with_encoder_settings(gathered("where", gather)(chosen))

    return decorate


# Gives the keyword arguments of `load_features`.
with_features = with_encoder(_features)
