"""Writes an ONNX file, once it has given the same results as the network itself."""

import io
import json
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
from ..modeling import DeepLabV2, Network, UniDAformer
from ..modeling.unidaformer.network import QueryOutput
from ..utils.errors import UserError
from ..utils.files import atomic_write
from .graph import INPUT, OUTPUTS, Graph
from .weights import merge_adapters

AGREEMENT = 0.999  # of the pixels
_ROUNDING = 2  # levels of 255: one for each axis of the resize
_OPSET = 18  # the first in which Resize can antialias


def write_onnx(
    cfg: CfgNode, network: Network, domain: str | None, path: Path, pictures: Sequence[np.ndarray]
) -> float:
    """Return the lowest share of equal pixels on `pictures`, each also at another size."""
    if not isinstance(network, UniDAformer | DeepLabV2):
        raise UserError(f"{cfg.MODEL.META_ARCHITECTURE} has no ONNX form: export to .pkl or .pth")
    if not (find_spec("onnx") and find_spec("onnxruntime")):
        raise UserError("ONNX export needs two more packages: pip install onnx onnxruntime")
    import onnx
    import onnxruntime

    network.to(memory_format=torch.contiguous_format)  # type: ignore[call-overload]
    graph = Graph(cfg, network, merge_adapters(network, domain)).eval()
    model = onnx.load_from_string(_trace(graph, pictures[0]))
    notes = {"categories": json.dumps(network.classes.to_coco()), "domain": domain or ""}
    onnx.helper.set_model_props(model, {**notes, "unida_d2": __version__})
    content = model.SerializeToString()

    # For the comparison alone, the model also returns its resized picture.
    resize = next(node for node in model.graph.node if node.op_type == "Resize")
    model.graph.output.append(onnx.ValueInfoProto(name=resize.output[0]))
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), providers=["CPUExecutionProvider"]
    )
    predictor = Predictor(cfg, network)
    shares = [
        _agreement(session, predictor, graph, np.array(each))
        for picture in map(Image.fromarray, pictures)
        for each in (picture, picture.resize((picture.width * 2 // 3 + 5, picture.height + 19)))
    ]
    if min(shares) < AGREEMENT:
        raise UserError(f"the ONNX model agrees with this one on only {min(shares):.2%} of pixels")
    with atomic_write(path) as partial:
        partial.write_bytes(content)
    return min(shares)


def _trace(graph: Graph, picture: np.ndarray) -> bytes:
    sides = {0: "height", 1: "width"}
    axes = {INPUT: sides, "segments": sides, "category_ids": {0: "count"}, "scores": {0: "count"}}
    if isinstance(graph.network, DeepLabV2):
        axes["logits"] = {1: "rows", 2: "columns"}
    file: Any = io.BytesIO()
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")  # whether the trace holds at other sizes is tested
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
    """Logits are compared too, since two results without any segment would always agree."""
    try:
        ids, categories, _, logits, (resized,) = session.run(None, {INPUT: picture})
    except Exception as error:  # onnxruntime's errors share no other base
        raise UserError(f"this backbone's ONNX form does not take other sizes: {error}") from error
    # A tie can round either way, and one such level can move a segment: so both get one image.
    image, expected = torch.from_numpy(resized), predictor.image(picture)
    if image.shape != expected.shape or (image.int() - expected).abs().max() > _ROUNDING:
        raise UserError("the ONNX model resizes pictures differently from this one")
    output = graph.network.run([image], graph.memory)
    label = graph.network.drop_background(output.predict([picture.shape[:2]])[0])
    own = (
        output.images[0].class_logits[-1]
        if isinstance(output, QueryOutput)
        else output.dense_logits()[0][0]
    )
    if own.shape != logits.shape or np.abs(own.numpy() - logits).mean() > 0.02 * own.std():
        raise UserError("the ONNX model's logits differ from this one's")
    own_categories = [predictor.classes[number].id for number in label.classes.tolist()]
    # Segments may be numbered differently: each of ours counts its best match of one category.
    table = np.zeros((len(label) + 1, len(categories) + 1), int)
    np.add.at(table, (label.ids.numpy(), ids), 1)
    same = np.array([np.inf, *own_categories])[:, None] == np.array([np.inf, *categories])
    return float(min((table * same).max(axis).sum() for axis in (0, 1)) / ids.size)
