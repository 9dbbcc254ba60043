"""Scores a run's model through `Trainer.test`, and records which domain each test set is of."""

import logging
from collections import Counter
from collections.abc import Callable
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.evaluation import verify_results
from detectron2.utils import comm

from ..config.values import editable_copy
from ..continual.domains import SOURCE
from ..continual.router import WIDTH
from ..data.io.images import read_picture
from ..data.loading.augmentation import Views
from ..evaluation.forgetting import History
from ..evaluation.results import Results, results_table
from ..modeling import Network
from ..utils import distributed
from ..utils.errors import UserError, as_user_error, log_once
from .testing import test_records

logger = logging.getLogger(__name__)


def score(
    test: Callable[[CfgNode, Network], Any],
    cfg: CfgNode,
    network: Network,
    name: str,
    history: History,
) -> Results:
    """Return the results of `test` per test set, on the main process. `name` names the model."""
    if not cfg.DATASETS.TEST:
        return {}
    domains = {x: _domains_of(cfg, network, x, history) for x in cfg.DATASETS.TEST}
    cfg = editable_copy(cfg)
    cfg.UDA.TEST_DOMAINS = tuple([dataset, found["own"]] for dataset, found in domains.items())
    results = test(cfg, network)
    if not results or not comm.is_main_process():
        return {}
    if len(domains) == 1 and cfg.DATASETS.TEST[0] not in results:  # Detectron2's way
        results = {cfg.DATASETS.TEST[0]: results}
    results = {
        dataset: {**tasks, "domains": domains.get(dataset, {}), "scored": {"model": name}}
        for dataset, tasks in results.items()
    }
    logger.info("Scores of the %s:\n%s", name, results_table(results))
    return results


def verify(cfg: CfgNode, results: Results) -> None:
    """Exit with status 1 unless the only test set's results are `TEST.EXPECTED_RESULTS`."""
    if cfg.TEST.EXPECTED_RESULTS and comm.is_main_process():
        if len(results) != 1:
            raise UserError("TEST.EXPECTED_RESULTS needs exactly one set in DATASETS.TEST")
        try:
            with as_user_error("TEST.EXPECTED_RESULTS", KeyError, ValueError, TypeError):
                verify_results(cfg, *results.values())
        except SystemExit:
            logger.warning(
                "The results are not TEST.EXPECTED_RESULTS: %s", cfg.TEST.EXPECTED_RESULTS
            )
            raise


def _domains_of(cfg: CfgNode, network: Network, dataset: str, history: History) -> dict[str, Any]:
    """Return the set's own domain, and how many of its pictures are routed to each domain.

    Its own is the one that `UDA.TEST_DOMAINS` states. Else it is the first target that the set
    had in `history` and is close to, so that a later target which takes its pictures shows as
    forgetting. Else it is the one that most of its pictures are routed to.
    """
    names, router, records = network.domains.names, network.domains.router, test_records(dataset)
    own = _stated_domain(cfg, dataset, names)
    if router is None:
        return {"own": own or SOURCE, "chosen": {SOURCE: len(records)}}
    views = Views(cfg)
    pictures = (read_picture(record["file_name"]) for record in distributed.shard(records))
    part = [router.describe(views.whole(x.shape[:2]).image(x)).cpu() for x in pictures]
    parts = comm.all_gather(torch.stack(part) if part else torch.zeros(0, WIDTH))
    vectors = torch.cat(parts).to(network.device)
    chosen = Counter(names[index] for index in router.classify(vectors).tolist())
    earlier = {row["scores"].get(dataset, {}).get("domain") for row in history}
    kept = (
        name
        for index, name in enumerate(names)
        if index and name in earlier and router.is_close(vectors.mean(0), index, index + 1)
    )
    own = own or next(kept, None) or max(sorted(chosen), key=chosen.__getitem__)
    return {"own": own, "chosen": dict(chosen)}


def _stated_domain(cfg: CfgNode, dataset: str, known: list[str]) -> str | None:
    domain = {str(name): str(domain) for name, domain in cfg.UDA.TEST_DOMAINS}.get(dataset)
    if domain and domain not in (SOURCE, *known, *cfg.UDA.TARGETS):
        log_once(f"UDA.TEST_DOMAINS: {domain} is no domain of this run; ignored", logging.WARNING)
        return None
    return domain
