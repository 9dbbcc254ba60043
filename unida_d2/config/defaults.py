"""Every config key of this package. Importing this module registers our parts with Detectron2."""

from operator import attrgetter

import torch
from detectron2.config import CfgNode

from .. import modeling  # noqa: F401  (fills Detectron2's registries)
from ..data.builtin import register as builtin  # noqa: F401  (fills its catalogs)
from ..utils.errors import UserError, check_choice

OWN_KEYS = ("MODEL.UNIDAFORMER.", "MODEL.DEEPLABV2.", "UDA.")


def default_device() -> str:
    return "cuda" if torch.cuda.is_available() else "cpu"


def add_unida_config(cfg: CfgNode) -> None:
    """Add `OWN_KEYS` to `cfg`, and use the CPU where there is no GPU."""
    if torch.__version__ < "2.4":  # a TorchVersion, which compares as a version
        raise UserError(f"unida_d2 needs torch 2.4 or later, not {torch.__version__}")
    if cfg.MODEL.DEVICE == "cuda":
        cfg.MODEL.DEVICE = default_device()
    cfg.MODEL.UNIDAFORMER = _network_keys()
    cfg.MODEL.DEEPLABV2 = _deeplab_keys()
    cfg.UDA = _adaptation_keys()
    _add_continual_keys(cfg.UDA)
    _add_comparison_keys(cfg.UDA)


_POSITIVE = (
    "SOLVER.MAX_ITER SOLVER.IMS_PER_BATCH INPUT.MAX_SIZE_TRAIN INPUT.MAX_SIZE_TEST "
    "MODEL.UNIDAFORMER.NUM_QUERIES MODEL.UNIDAFORMER.WIDTH MODEL.UNIDAFORMER.NUM_HEADS "
    "MODEL.UNIDAFORMER.DECODER_LAYERS MODEL.UNIDAFORMER.LOSS.NUM_POINTS UDA.SOLVER.CLIP_NORM "
    "UDA.HMC.CENTROID_IMAGES UDA.HMC.SUPERPIXEL_SIZE UDA.HMC.COMPACTNESS UDA.HMC.FROZEN.WIDTH "
    "UDA.HMC.FROZEN.MAX_PATCHES SOLVER.BASE_LR UDA.MEMORY.ROUTER_IMAGES UDA.ADVERSARIAL.WIDTH "
    "UDA.DISTILLATION.TEMPERATURE UDA.CRST.IMAGES UDA.ALIGNMENT.WIDTH "
    "MODEL.UNIDAFORMER.DUPLICATE_IOU"
)
_SHARES = (
    "MODEL.UNIDAFORMER.SCORE_THRESHOLD MODEL.UNIDAFORMER.OVERLAP_THRESHOLD UDA.SOURCE_SHARE "
    "MODEL.UNIDAFORMER.MASK_THRESHOLD MODEL.UNIDAFORMER.DROPOUT "
    "UDA.SOLVER.WARMUP_SHARE UDA.SELF_TRAINING.THRESHOLD "
    "UDA.HMC.KEEP_SHARE UDA.RARE_CLASS_SHARE UDA.MEMORY.SHARE UDA.SOLVER.DECAY_SHARE "
    "UDA.VIT.FROZEN_SHARE UDA.VIT.LAYER_DECAY UDA.COLOUR.SOURCE_SHARE UDA.COLOUR.TARGET_SHARE "
    "UDA.COLOUR.STRENGTH UDA.SELF_TRAINING.PASTE_SHARE UDA.SELF_TRAINING.POINT_THRESHOLD "
    "UDA.FDA.BETA UDA.HMC.FILL_MAX_THING_PROB "
    "MODEL.UNIDAFORMER.DENSE_VOTE_WEIGHT MODEL.UNIDAFORMER.DUPLICATE_IOU"
)


def check_values(cfg: CfgNode) -> None:
    """Refuse values that would otherwise fail, or silently do nothing, in the middle of a run."""
    for key in _POSITIVE.split():
        if not attrgetter(key)(cfg) > 0:
            raise UserError(f"{key} must be above 0")
    for key in _SHARES.split():
        if not 0 <= attrgetter(key)(cfg) <= 1:
            raise UserError(f"{key} must be between 0 and 1")
    check_choice("UDA.PRECISION", cfg.UDA.PRECISION, ("auto", "float32", "bfloat16"))
    check_choice("UDA.SOLVER.OPTIMIZER", cfg.UDA.SOLVER.OPTIMIZER, ("auto", "adamw", "sgd"))
    check_choice("UDA.MEMORY.KIND", cfg.UDA.MEMORY.KIND, ("auto", "isolated", "etm", "none"))
    for key in ("UDA.IMS_PER_PASS", "UDA.KEEP_CHECKPOINTS", "UDA.HMC.KEEP_RADIUS"):
        if attrgetter(key)(cfg) < 0:
            raise UserError(f"{key} must not be below 0")
    if any(not isinstance(p, list | tuple) or len(p) != 2 for p in cfg.UDA.TEST_DOMAINS):
        raise UserError("UDA.TEST_DOMAINS takes pairs of a test set and its domain")
    shares = cfg.UDA.CRST.SHARES
    if not shares or not all(isinstance(s, int | float) and 0 < s <= 1 for s in shares):
        raise UserError("UDA.CRST.SHARES takes one share above 0, and up to 1, for each round")
    if {"self_training", "crst"} <= set(cfg.UDA.METHODS):
        raise UserError("UDA.METHODS: self_training and crst would both label the target")
    if not cfg.OUTPUT_DIR:
        raise UserError("OUTPUT_DIR is empty: name a folder")


def _network_keys() -> CfgNode:
    net = CfgNode()
    # "mask_decoder": an FPN and a masked-attention decoder. "detr": the paper's DETR panoptic.
    # "eomt": queries in the last DECODER_LAYERS blocks of UDA.VIT.NAME, at that model's width.
    net.HEAD = "mask_decoder"
    # The most segments that one image can have.
    net.NUM_QUERIES = 100
    # The transformer: channels, attention heads, feed-forward channels, layers, dropout.
    net.WIDTH = 96
    net.NUM_HEADS = 4
    net.FEEDFORWARD_WIDTH = 384
    net.DECODER_LAYERS = 3
    net.DROPOUT = 0.0
    # Before masks compete for pixels, drop the vague ones, and apply the next two keys.
    net.VOTE = True
    # The per-pixel classifier's say in a query's class, as an exponent in a geometric mean.
    # It has none under "detr", where it is coarse, or if LOSS.DENSE is 0.
    net.DENSE_VOTE_WEIGHT = 0.5
    # Things whose masks overlap this much are one object: their probabilities add up.
    net.DUPLICATE_IOU = 0.5
    # A query becomes a segment if its class is this probable...
    net.SCORE_THRESHOLD = 0.3
    # ...a thing wins this share of its own mask against the other queries...
    net.OVERLAP_THRESHOLD = 0.5
    # ...and its mean mask probability is this high, on its mask and on the pixels that it wins.
    net.MASK_THRESHOLD = 0.85

    net.MASK_DECODER = CfgNode()
    # Each query attends to its previous mask only, as in Mask2Former. False: MaskFormer.
    net.MASK_DECODER.MASKED_ATTENTION = True
    # Methods read the backbone's last map, as in the paper, in place of the FPN's finest.
    net.MASK_DECODER.BACKBONE_FEATURES = False

    net.DETR = CfgNode()
    net.DETR.ENCODER_LAYERS = 6
    # A Hugging Face DETR detector, or its model.safetensors, to start from when MODEL.WEIGHTS
    # is empty. It supplies the transformer and the box head, and the backbone if that is the same.
    net.DETR.PRETRAINED = ""

    net.LOSS = CfgNode()
    # Pixels per image on which the mask losses are computed.
    net.LOSS.NUM_POINTS = 4096
    # Factors of the loss terms, and of the same terms in the matching cost.
    net.LOSS.CLASS = 2.0
    net.LOSS.MASK = 5.0
    net.LOSS.DICE = 5.0
    net.LOSS.DENSE = 5.0  # the auxiliary per-pixel classifier
    net.LOSS.BOX = 5.0  # "detr" only
    net.LOSS.GIOU = 2.0  # "detr" only
    # The weight of an unmatched query in the class loss.
    net.LOSS.NO_OBJECT = 0.1
    return net


def _deeplab_keys() -> CfgNode:
    """Its backbone is UDA.TIMM.NAME."""
    net = CfgNode()
    # Pixels per cell of the last two stages: 8 as published, or 16, which is a third of the work.
    net.OUTPUT_STRIDE = 8
    # The factor of the auxiliary head's loss.
    net.AUXILIARY = 0.1
    # Do not train BatchNorm's scale and shift. Its statistics still follow the data.
    net.FIXED_NORM_SCALE = True
    return net


def _add_continual_keys(uda: CfgNode) -> None:
    # Pairs of a test set and its domain: "source", or a target's name. For any other test set,
    # it is the domain that most of its pictures are taken for.
    uda.TEST_DOMAINS = ()

    memory = uda.MEMORY = CfgNode()
    # "isolated": shared weights stay fixed, and each target trains a memory with adapters, so
    # nothing is forgotten. "etm": each target has a memory, and shared weights train on.
    # "none": only shared weights train. "auto": "isolated" where a model has several targets.
    memory.KIND = "auto"
    # The memory's head, in TARGET_MEMORY_REGISTRY, and its 1x1 and pooled branches.
    memory.HEAD = "TargetMemory"
    memory.LOCAL = True
    memory.POOLED = True
    # An isolated memory's largest size, as a share of the model. It sets the adapters' rank.
    memory.SHARE = 0.05
    # How many of a domain's pictures the model learns to recognise it from.
    memory.ROUTER_IMAGES = 200

    # "dha", "gan" and "advent". WEIGHTS are the segmenter's factors, the main head's first.
    uda.ADVERSARIAL = CfgNode()
    uda.ADVERSARIAL.WEIGHTS = (0.001, 0.0002)
    # The discriminators' first channels, and Adam's rate for them.
    uda.ADVERSARIAL.WIDTH = 64
    uda.ADVERSARIAL.LR = 0.0001

    uda.DISTILLATION = CfgNode()
    uda.DISTILLATION.WEIGHTS = (0.2, 0.02)
    uda.DISTILLATION.TEMPERATURE = 2.0


def _add_comparison_keys(uda: CfgNode) -> None:
    uda.FDA = CfgNode()
    # The highest frequency that is swapped, as a share of the crop's short side.
    uda.FDA.BETA = 0.01
    uda.FDA.ENTROPY_WEIGHT = 0.005

    uda.CRST = CfgNode()
    # One round for each: the share of a class's pixels that is kept, as found on IMAGES pictures.
    uda.CRST.SHARES = (0.2, 0.25, 0.3, 0.35)
    uda.CRST.IMAGES = 32
    # The factor of the term that keeps the network from being sure.
    uda.CRST.WEIGHT = 0.1

    # "daf" and "fcnw": the factor of what reaches the network, and the classifiers' channels.
    uda.ALIGNMENT = CfgNode()
    uda.ALIGNMENT.WEIGHT = 0.1
    uda.ALIGNMENT.WIDTH = 128


def _adaptation_keys() -> CfgNode:
    uda = CfgNode()
    # Unlabelled datasets, adapted to one after another. Empty: train on the source only.
    uda.TARGETS = ()
    uda.CLASSES = []
    # The methods to combine on each target: "self_training", "dha", "gan", "distillation",
    # "fda", "advent", "crst", "daf", "fcnw", and "averaging" of weights where there is no teacher.
    # Empty: the targets' steps use source images only.
    uda.METHODS = ("self_training",)
    # Source-only steps at the start; the targets share the rest of SOLVER.MAX_ITER.
    # -1: SOURCE_SHARE of SOLVER.MAX_ITER.
    uda.SOURCE_ITERS = -1
    uda.SOURCE_SHARE = 0.8
    # A published benchmark's classes, which the model then learns, and its rules for scoring:
    # "pq16", "pq13", "cityscapes19", "etm18" or "etm13". Empty: all of the source's classes.
    uda.PROTOCOL = ""
    # The share of source crops that are placed on a class drawn in favour of rare ones.
    uda.RARE_CLASS_SHARE = 0.5
    # "float32", "bfloat16", or "auto": bfloat16 where the device computes it natively.
    uda.PRECISION = "auto"
    # The most images that one device runs at once; gradients are accumulated. 0: its whole share.
    uda.IMS_PER_PASS = 0
    # Run source and target images apart, so that a training BatchNorm sees one domain at a time.
    uda.SEPARATE_PASSES = False
    # A height and width that every picture is stretched to, in place of INPUT's sizes.
    uda.FIXED_SIZE = ()
    # How many periodic checkpoints to keep; 0: all. Those at the end of a stage always stay.
    uda.KEEP_CHECKPOINTS = 3

    # Read when MODEL.BACKBONE.NAME is "build_unida_timm_backbone".
    uda.TIMM = CfgNode()
    uda.TIMM.NAME = "resnet18.a1_in1k"
    # Download its weights when MODEL.WEIGHTS is empty.
    uda.TIMM.PRETRAINED = True
    # Fix its BatchNorm layers altogether, as DETR does.
    uda.TIMM.FROZEN_NORM = False
    # Give each timm model the input normalisation that it was pretrained with, whatever
    # MODEL.PIXEL_MEAN and PIXEL_STD are. It applies to UDA.VIT.NAME too.
    uda.TIMM.OWN_NORMALIZATION = True

    # A timm vision transformer, such as "vit_small_patch14_dinov2.lvd142m", or "base" or "large"
    # for "small". It takes the place of TIMM.NAME's stages beyond stride 8; under the "eomt" head,
    # or if that name is empty, of all of them. TIMM.PRETRAINED holds for it too.
    uda.VIT = CfgNode()
    uda.VIT.NAME = ""
    # The share of its blocks, from the first, that is not trained. 1: a frozen transformer.
    uda.VIT.FROZEN_SHARE = 0.0
    # Its last block's factor of SOLVER.BASE_LR, and each earlier block's share of the next one's.
    uda.VIT.LR_FACTOR = 0.2
    uda.VIT.LAYER_DECAY = 0.8

    # The shares of source and target crops whose colours are changed. Teachers see no change.
    uda.COLOUR = CfgNode()
    uda.COLOUR.SOURCE_SHARE = 0.0
    uda.COLOUR.TARGET_SHARE = 0.0
    # Brightness, contrast and saturation get factors within this of 1, and the hue turns by up to
    # a quarter of this. A fifth of the changed crops turn grey, and half are blurred.
    uda.COLOUR.STRENGTH = 0.5

    # Each stage warms up and decays on its own.
    uda.SOLVER = CfgNode()
    # "adamw", "sgd", or "auto": SGD for PanopticFPN, whose stock rates assume it, and else AdamW.
    uda.SOLVER.OPTIMIZER = "auto"
    # Factors of SOLVER.BASE_LR: for the backbone; on targets; for adapters under AdamW; and for
    # the heads from a model's second target on.
    uda.SOLVER.BACKBONE_LR_FACTOR = 0.1
    uda.SOLVER.TARGET_LR_FACTOR = 0.2
    uda.SOLVER.ADAPTER_LR_FACTOR = 4.0
    uda.SOLVER.LATER_HEAD_LR_FACTOR = 1.0
    # The share of a stage spent warming up, and the power of the decay to zero that follows.
    uda.SOLVER.WARMUP_SHARE = 0.05
    uda.SOLVER.DECAY_POWER = 0.9
    # How far along that decay a stage ends.
    uda.SOLVER.DECAY_SHARE = 1.0
    # The largest norm of the whole gradient under AdamW. SGD follows SOLVER.CLIP_GRADIENTS.
    uda.SOLVER.CLIP_NORM = 1.0
    # Keep BatchNorm's statistics fixed while adapting.
    uda.SOLVER.FREEZE_NORM_ON_TARGETS = True

    uda.SELF_TRAINING = CfgNode()
    # The factor of the target loss.
    uda.SELF_TRAINING.WEIGHT = 1.0
    # The teacher's masks with a less probable class stay unknown.
    uda.SELF_TRAINING.THRESHOLD = 0.5
    # The share of a stage that the teacher averages over: momentum = 1 - 1 / (share x steps).
    uda.EMA_SPAN = 0.25
    # The share of a source crop's segments that is pasted over each target crop.
    uda.SELF_TRAINING.PASTE_SHARE = 0.0
    # Weigh each mask by the share of its pixels that the teacher is unusually sure of.
    uda.SELF_TRAINING.CONFIDENCE_WEIGHTS = False
    # Pixels at which the teacher's class times mask probability is lower teach nothing.
    uda.SELF_TRAINING.POINT_THRESHOLD = 0.0

    # End a run whose model collapses on its target, and keep the last healthy one.
    uda.STOP_ON_COLLAPSE = True

    hmc = uda.HMC = CfgNode()
    # Any of the three, in any order. Empty: plain self-training.
    hmc.STAGES = ("region", "superpixel", "pixel")
    # What is compared with the centroids: "frozen" (FROZEN.MODEL's features) or "teacher" (paper).
    hmc.FEATURES = "frozen"
    # "mahalanobis", or "l1" (paper).
    hmc.DISTANCE = "mahalanobis"
    # The first centroids come from "source" labels, or from "target" predictions (paper).
    hmc.CENTROIDS_FROM = "source"
    # Move source centroids by the difference between the two domains' mean features.
    hmc.SHIFT_CENTROIDS = False
    # How many images they are taken from.
    hmc.CENTROID_IMAGES = 64
    # The share of a stage over which they then follow the target, as TEACHER_SHARE. 0: they stay.
    hmc.CENTROID_EMA_SPAN = 0.0
    # Region stage: a mask's mean is taken of its pixels' "probabilities", or "features" (paper).
    hmc.POOL = "probabilities"
    # Superpixel stage: masks grow over "unknown" pixels, or become the "union" (paper).
    hmc.GROW = "unknown"
    # Pixel stage: a mask keeps a superpixel in which its class has this share of the votes
    # (paper: 0.5, which vetoes most thin and small things)...
    hmc.KEEP_SHARE = 0.1
    # ...and unknown pixels go where the votes point (paper: False).
    hmc.FILL = True
    # No pixel is vetoed whose class wins a feature cell within this many cells of it.
    hmc.KEEP_RADIUS = 0
    # What the teacher left unknown stays so where its per-pixel classifier gives things more than
    # this probability. Else the things that it missed are taught as their surroundings. 1: off.
    hmc.FILL_MAX_THING_PROB = 1.0
    # SLIC: the width of a superpixel in pixels, and how much position counts against colour.
    hmc.SUPERPIXEL_SIZE = 8
    hmc.COMPACTNESS = 20.0

    hmc.FROZEN = CfgNode()
    # A timm vision transformer, and the blocks (from 1) whose outputs are joined.
    hmc.FROZEN.MODEL = "vit_small_patch14_dinov2.lvd142m"
    hmc.FROZEN.BLOCKS = (9, 12)
    # The image is resized so that a patch covers this many pixels, or more if that would give
    # more than MAX_PATCHES.
    hmc.FROZEN.PATCH_PIXELS = 8
    hmc.FROZEN.MAX_PATCHES = 2048
    # Features are cut to this many principal components...
    hmc.FROZEN.WIDTH = 256
    # ...and kept in memory, up to this size.
    hmc.FROZEN.CACHE_MB = 2048
    return uda
