"""Tells by their pictures whether a run's datasets are ones that its model has seen before."""

import os
from dataclasses import dataclass
from typing import Any

import torch
from detectron2.config import CfgNode

from ..checkpoint.contents import stored_config
from ..checkpoint.migrate import Checkpoint
from ..continual.domains import SOURCE
from ..continual.router import Router
from ..data.catalog import dataset_classes, picture_files
from ..data.fingerprint import Fingerprint, file_hash, fingerprint, overlap
from ..data.io.images import read_picture
from ..data.loading.augmentation import Views
from ..utils.errors import UserError, log_once
from ..utils.files import digest
from ..utils.sequences import spread
from .testing import test_records


@dataclass(frozen=True)
class DataIdentity:
    domains: dict[str, str]  # for each name in UDA.TARGETS, the model's name for that domain
    fingerprints: dict[str, Fingerprint]  # by domain, the earlier ones included
    digests: dict[str, str]  # by config key: they change when any file or label does


def identify_data(cfg: CfgNode, start: Checkpoint | None, resuming: bool = False) -> DataIdentity:
    """`start` is the checkpoint whose domains the run goes on with."""
    known: dict[str, Fingerprint | None] = {}
    if start:
        known = {name: start["fingerprints"].get(name) for name in start["domains"][1:]}
    domains, of_targets = {}, []
    for name in cfg.UDA.TARGETS:
        if name == SOURCE:
            raise UserError(f"UDA.TARGETS: {SOURCE!r} names the source domain; write ./{SOURCE}")
        hashes = list(map(file_hash, picture_files(name)))
        found = set(hashes)
        domain = _with_same_pictures(found, known) or _with_same_name(name, known)
        if domain and not resuming:  # a resumed run has a stricter check of its own
            _check_same_domain(name, found, domain, known[domain], start)
            if domain != name:
                log_once(f"{name} has the pictures of {domain}, so it is that domain")
        domains[name], known[domain or name] = domain or name, fingerprint(found)
        of_targets.append(digest(map(str, hashes)))
    digests = {
        "DATASETS.TRAIN": digest(map(labelled_digest, cfg.DATASETS.TRAIN)),
        "UDA.TARGETS": digest(of_targets),
    }
    if cfg.UDA.TARGET_LABELS:
        digests["UDA.TARGET_LABELS"] = digest(map(labelled_digest, cfg.UDA.TARGET_LABELS))
    return DataIdentity(domains, {name: x for name, x in known.items() if x}, digests)


def labelled_digest(name: str) -> str:
    """Return a digest of a dataset's pictures and labels. How it numbers classes plays no part."""
    records = test_records(name)
    if "segments_info" not in records[0]:
        return digest(str(file_hash(record["file_name"])) for record in records)
    names = [category.key for category in dataset_classes(name)]

    def describe(record: dict[str, Any]) -> str:
        files = [file_hash(record[key]) for key in ("file_name", "pan_seg_file_name")]
        segments = [
            (names[s["category_id"]], bool(s.get("iscrowd"))) for s in record["segments_info"]
        ]
        return str([files, segments])

    return digest(map(describe, records))


def _with_same_pictures(found: set[int], known: dict[str, Fingerprint | None]) -> str | None:
    """Return the only domain most of whose pictures are in `found`, and make up a fifth of it."""
    shares = {name: overlap(stored, found) for name, stored in known.items() if stored}
    matches = [name for name, (of_old, of_new) in shares.items() if of_old > 0.5 and of_new >= 0.2]
    return matches[0] if len(matches) == 1 else None


def _with_same_name(name: str, known: dict[str, Fingerprint | None]) -> str | None:
    return next((x for x in known if os.path.abspath(x) == os.path.abspath(name)), None)


def _check_same_domain(
    name: str, found: set[int], domain: str, stored: Fingerprint | None, start: Checkpoint | None
) -> None:
    """A folder may have grown or shrunk, but other pictures would overwrite the domain's memory."""
    if stored:
        same = max(overlap(stored, found)) > 0.5
    else:
        assert start is not None
        same = _looks_like(name, domain, start)
    if not same:
        raise UserError(
            f"UDA.TARGETS: the model has a domain called {domain}, but {name} holds other "
            "pictures. To add them as a new domain, give their folder another name"
        )


def _looks_like(name: str, domain: str, start: Checkpoint) -> bool:
    """For a checkpoint without fingerprints, compare with its router's statistics."""
    prefix, router, cfg = "domains.router.", Router(len(start["domains"])), stored_config(start)
    state = {k.removeprefix(prefix): v for k, v in start["model"].items() if k.startswith(prefix)}
    router.load_state_dict(state)
    views = Views(cfg)
    pictures = map(read_picture, spread(picture_files(name), cfg.UDA.MEMORY.ROUTER_IMAGES))
    vectors = [router.describe(views.whole(x.shape[:2]).image(x)) for x in pictures]
    return router.is_close(torch.stack(vectors).mean(0), start["domains"].index(domain))
