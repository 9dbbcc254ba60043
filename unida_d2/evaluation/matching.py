"""Matches a model's classes with a test set's, by name."""

from dataclasses import replace

from detectron2.data import MetadataCatalog

from ..data.builtin.protocols import find_protocol
from ..data.catalog import dataset_classes
from ..structures import Classes
from ..utils.errors import UserError


def _as_named_in(dataset_name: str, classes: Classes) -> Classes:
    """A dataset with coarse classes takes several of a model's for one of its own."""
    groups = MetadataCatalog.get(dataset_name).get("class_members", {})
    names = {member: group for group, members in groups.items() for member in members}
    return Classes(replace(c, name=names.get(c.key, c.name)) for c in classes)


def scored_classes(dataset_name: str, model_classes: Classes, protocol: str = "") -> Classes:
    """The dataset's classes that the model has, and that the protocol scores."""
    rules = find_protocol(protocol)
    candidates = rules.keep(dataset_classes(dataset_name), dataset_name)
    known = {c.key for c in _as_named_in(dataset_name, rules.keep(model_classes, "the model"))}
    shared = Classes(c for c in candidates if c.key in known)
    if not shared:
        raise UserError(f"{dataset_name}: none of its classes has the name of one of the model's")
    return shared


def scored_numbers(dataset_name: str, classes: Classes, scored: Classes) -> list[int]:
    """For each class, its number among the `scored`; `len(scored)` if it is not one of them."""
    return [n % (len(scored) + 1) for n in _as_named_in(dataset_name, classes).numbers_in(scored)]
