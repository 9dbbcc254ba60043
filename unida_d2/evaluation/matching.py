"""Matches a model's classes with a test set's, by name."""

import logging
from dataclasses import replace
from difflib import get_close_matches

from detectron2.data import MetadataCatalog

from ..data.builtin.protocols import Protocol, find_protocol
from ..data.catalog import dataset_classes, dataset_has_background
from ..structures import Classes
from ..utils.errors import UserError, log_once


def _as_named_in(dataset_name: str, classes: Classes) -> Classes:
    """Rename classes to the coarser ones of a dataset that groups them, as IDD Lite does."""
    groups = MetadataCatalog.get(dataset_name).get("class_members", {})
    names = {member: group for group, members in groups.items() for member in members}
    return Classes(replace(c, name=names.get(c.key, c.name)) for c in classes)


def _protocol_for(dataset_name: str, protocol: str) -> Protocol:
    rules = find_protocol(protocol)
    if not protocol or not dataset_has_background(dataset_name):
        return rules
    log_once(
        f"{dataset_name} annotates no stuff, so its scores cover only the things of {protocol} "
        "and cannot be compared with published ones",
        logging.WARNING,
    )
    return rules.things_only()


def scorable_classes(dataset_name: str, protocol: str = "") -> Classes:
    """Return the dataset's classes within the protocol. A set with background has no stuff."""
    classes = dataset_classes(dataset_name)
    classes = classes.things if dataset_has_background(dataset_name) else classes
    return _protocol_for(dataset_name, protocol).keep(classes, dataset_name)


def scored_classes(dataset_name: str, model_classes: Classes, protocol: str = "") -> Classes:
    """Return the scorable classes that the model has, and warn of those that it lacks."""
    candidates = scorable_classes(dataset_name, protocol)
    kept = _protocol_for(dataset_name, protocol).keep(model_classes, "the model")
    known = {c.key: c.name for c in _as_named_in(dataset_name, kept)}
    shared = Classes(c for c in candidates if c.key in known)
    unmatched = sorted(known.keys() - {c.key for c in candidates})
    missing = []
    for c in candidates:
        if c.key not in known:
            near = get_close_matches(c.key, unmatched, 1, 0.65)
            missing.append(f"{c.name} (did you mean {known[near[0]]}?)" if near else c.name)
    if not shared:
        raise UserError(
            f"{dataset_name}: none of its classes has the name of one of the model's. It has "
            f"{', '.join(missing)}; the model has {', '.join(kept.names)}"
        )
    if missing:
        log_once(
            f"{dataset_name}: the scores leave out the classes whose names the model lacks: "
            + ", ".join(missing),
            logging.WARNING,
        )
    return shared


def scored_numbers(dataset_name: str, classes: Classes, scored: Classes) -> list[int]:
    """Return each class's index in `scored`, or `len(scored)` if it is not there."""
    return [n % (len(scored) + 1) for n in _as_named_in(dataset_name, classes).numbers_in(scored)]
