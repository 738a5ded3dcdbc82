"""Telling when two spellings name one encoder."""

from collections.abc import Iterable

from histogauge.encoders.catalogue import BY_HUB_ID, CATALOGUE, hub_id_of


def catalogue_name(given: str) -> str:
    """What results call a catalogue encoder, given in any letter case or by hub id; or `given`."""
    lowered = given.lower()
    record = CATALOGUE.get(lowered) or BY_HUB_ID.get(hub_id_of(lowered))
    return record.name if record else given


def is_among(name: str, names: Iterable[str]) -> bool:
    return catalogue_name(name).lower() in (catalogue_name(each).lower() for each in names)
