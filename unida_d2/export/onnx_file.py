"""Writes an ONNX file, after checking that it gives the same results as the network."""

import io
import json
import logging
import warnings
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode
from PIL import Image

from .. import __version__
from ..inference.predictor import Predictor
from ..modeling import Network
from ..modeling.traced_painting import with_painting_loop
from ..utils.errors import UserError
from ..utils.files import atomic_write
from .graph import INPUT, OUTPUTS, Graph
from .weights import merge_adapters

logger = logging.getLogger(__name__)
MIN_AGREEMENT = 0.999  # the fraction of pixels that must be equal
_ROUNDING = 2  # grey levels by which the resized images may differ: one for each axis
_OPSET = 18  # the first in which Resize can antialias


def write_onnx(
    cfg: CfgNode, network: Network, domain: str | None, path: Path, pictures: Sequence[np.ndarray]
) -> float:
    """Write `network` for one domain, and return the lowest fraction of equal pixels found.

    The check runs on each of `pictures`, at two sizes. `network` loses its other domains.
    """
    domains = network.domains
    graph = Graph(cfg, network, domains.memory(domain and domains.named(domain))).eval()
    if not (find_spec("onnx") and find_spec("onnxruntime")):
        raise UserError("ONNX export needs two more packages: pip install onnx onnxruntime")
    import onnx
    import onnxruntime

    network.to(memory_format=torch.contiguous_format)  # type: ignore[call-overload]
    merge_adapters(network, domain)
    predictor = Predictor(cfg, network)
    model = with_painting_loop(onnx.load_from_string(_trace(graph, pictures[0])))
    notes = {"categories": json.dumps(network.classes.to_coco()), "domain": domain or ""}
    notes |= {"tile": str(predictor.tile), "unida_d2": __version__}
    onnx.helper.set_model_props(model, notes)
    content = model.SerializeToString()

    # The model that is checked, but not the one that is written, also returns its resized image.
    resize = next(node for node in model.graph.node if node.op_type == "Resize")
    model.graph.output.append(onnx.ValueInfoProto(name=resize.output[0]))
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), providers=["CPUExecutionProvider"]
    )
    shares = [
        _agreement(session, predictor, graph, np.array(each))
        for picture in map(Image.fromarray, pictures)
        for each in (picture, picture.resize((picture.width * 2 // 3 + 5, picture.height + 19)))
    ]
    if min(shares) < MIN_AGREEMENT:
        raise UserError(f"the ONNX model agrees with this one on only {min(shares):.2%} of pixels")
    with atomic_write(path) as partial:
        partial.write_bytes(content)
    if tile := predictor.tile:
        logger.warning(
            "This model was trained on tiles, and the graph cuts none: give it pictures of "
            "about %d x %d pixels",
            tile,
            tile,
        )
    return min(shares)


def _trace(graph: Graph, picture: np.ndarray) -> bytes:
    sides = {0: "height", 1: "width"}
    axes = {INPUT: sides, "segments": sides, "category_ids": {0: "count"}, "scores": {0: "count"}}
    axes["logits"] = dict(graph.segmenter.dynamic_logit_axes)
    file: Any = io.BytesIO()
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")  # `_agreement` checks the trace at other sizes
        try:
            torch.onnx.export(
                graph,
                (torch.from_numpy(picture),),
                file,
                input_names=[INPUT],
                output_names=list(OUTPUTS),
                dynamic_axes=axes,
                opset_version=_OPSET,
                **({"dynamo": False} if torch.__version__ >= "2.5" else {}),  # type: ignore[arg-type]
            )
        except RuntimeError as error:
            raise UserError(
                f"this backbone has no ONNX form: {str(error).splitlines()[0]}"
            ) from error
    return bytes(file.getvalue())


@torch.no_grad()
def _agreement(session: Any, predictor: Predictor, graph: Graph, picture: np.ndarray) -> float:
    """Return the fraction of pixels on which the ONNX model and the network agree.

    The logits are compared too, since two results without any segment would always agree.
    """
    try:
        ids, categories, _, logits, (resized,) = session.run(None, {INPUT: picture})
    except Exception as error:  # onnxruntime's errors share no other base
        raise UserError(f"this backbone's ONNX form does not take other sizes: {error}") from error
    # One grey level of rounding can move a segment, so the network gets ONNX's resized image.
    image, expected = torch.from_numpy(resized), predictor.image(picture)
    if image.shape != expected.shape or (image.int() - expected).abs().max() > _ROUNDING:
        raise UserError("the ONNX model resizes pictures differently from this one")
    output = graph.network.run([image], graph.memory)
    label = graph.network.drop_background(output.predict([picture.shape[:2]])[0])
    own = graph.segmenter.reference_logits(output)
    if own.shape != logits.shape or np.abs(own.numpy() - logits).mean() > 0.02 * own.std():
        raise UserError("the ONNX model's logits differ from this one's")
    own_categories = [predictor.classes[number].id for number in label.classes.tolist()]
    # The two may number segments differently, so each is paired with its best match by category.
    table = np.zeros((len(label) + 1, len(categories) + 1), int)
    np.add.at(table, (label.ids.numpy(), ids), 1)
    same = np.array([np.inf, *own_categories])[:, None] == np.array([np.inf, *categories])
    return float(min((table * same).max(axis).sum() for axis in (0, 1)) / ids.size)
