"""Every config key of this package, with its default and its meaning."""

from collections.abc import Callable

import torch
from detectron2.config import CfgNode, get_cfg

from ..utils.errors import UserError
from .estimate_keys import estimate_keys
from .migrate import RENAMED_KEYS
from .stock_keys import NEWER_KEYS
from .tile_keys import tile_keys
from .values import insert

_USER_KEYS: list[Callable[[CfgNode], None]] = []


def default_device() -> str:
    return "cuda" if torch.cuda.is_available() else "cpu"


def register_config_keys(add_keys: Callable[[CfgNode], None]) -> Callable[[CfgNode], None]:
    """Have `add_unida_config` call `add_keys(cfg)`, so that configs can set a user's own keys."""
    _USER_KEYS.append(add_keys)
    return add_keys


def default_config() -> CfgNode:
    cfg = get_cfg()
    add_unida_config(cfg)
    return cfg


def add_unida_config(cfg: CfgNode) -> None:
    """Add this package's keys to `cfg`, and use the CPU where there is no GPU."""
    if torch.__version__ < "2.9":  # a TorchVersion, which compares as a version
        raise UserError(f"unida_d2 needs torch 2.9 or later, not {torch.__version__}")
    if cfg.MODEL.DEVICE == "cuda":
        cfg.MODEL.DEVICE = default_device()
    cfg.MODEL.UNIDAFORMER = _network_keys()
    cfg.MODEL.DEEPLABV2 = _deeplab_keys()
    cfg.UDA = _adaptation_keys()
    cfg.UDA.TILES = tile_keys()
    cfg.UDA.ESTIMATE = estimate_keys()
    _add_continual_keys(cfg.UDA)
    _add_comparison_keys(cfg.UDA)
    for key, value in NEWER_KEYS.items():
        insert(cfg, key, value)
    for old, new in RENAMED_KEYS.items():
        if not cfg.key_is_renamed(old):
            cfg.register_renamed_key(old, new)
    for add_keys in _USER_KEYS:
        add_keys(cfg)


def _network_keys() -> CfgNode:
    net = CfgNode()
    # "centers": an FPN whose cells each give a class and offsets to their thing's box. It has no
    # queries, and reads WIDTH, SCORE_THRESHOLD, CENTERS and LOSS.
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
    # Before masks compete for pixels, drop the low-confidence ones, and apply the next two keys.
    net.VOTE = True
    # The weight of the per-pixel classifier in a query's class probabilities, as an exponent in
    # a geometric mean. Not used under "detr", whose classifier is coarse, or if LOSS.DENSE is 0.
    net.DENSE_VOTE_WEIGHT = 0.5
    # Things whose masks overlap this much are one object: their probabilities add up.
    net.DUPLICATE_IOU = 0.5
    # A query becomes a segment if its class is this probable...
    net.SCORE_THRESHOLD = 0.3
    # ...a thing wins this share of its own mask against the other queries...
    net.OVERLAP_THRESHOLD = 0.5
    # ...and its mean mask probability is this high, on its mask and on the pixels that it wins.
    net.MASK_THRESHOLD = 0.85

    net.CENTERS = CfgNode()
    # Add class logits from the backbone's stride-16 map. Through the narrow FPN alone, rare classes
    # take thousands of steps to appear. A model of two classes, background included, does without.
    net.CENTERS.BACKBONE_CLASSIFIER = False
    # A stuff class becomes a segment if its mean probability on its own pixels is this high.
    net.CENTERS.STUFF_THRESHOLD = 0.6
    # A centre whose box overlaps a better one's this much is the same thing.
    net.CENTERS.DUPLICATE_IOU = 0.3
    # The most things that one image can have. Time and memory follow the number that is found.
    net.CENTERS.MAX_THINGS = 4000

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
    net.LOSS.DENSE = 5.0  # the per-pixel classifier
    net.LOSS.BOX = 5.0  # "detr" only
    net.LOSS.GIOU = 2.0  # "detr" only
    net.LOSS.CENTER = 10.0  # "centers" only
    net.LOSS.OFFSET = 5.0  # "centers" only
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
    # Pairs of a test set and its domain: "source", or a target's name. The domain of any other
    # test set is inferred from its pictures.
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
    # The width of the discriminators' first layer, and their peak learning rate (Adam).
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
    # The weight of the regulariser that penalises overconfident predictions.
    uda.CRST.WEIGHT = 0.1

    # "daf" and "fcnw": the weight of the adversarial gradient, and the domain classifiers' width.
    uda.ALIGNMENT = CfgNode()
    uda.ALIGNMENT.WEIGHT = 0.1
    uda.ALIGNMENT.WIDTH = 128


def _adaptation_keys() -> CfgNode:
    uda = CfgNode()
    # Unlabelled datasets, adapted to one after another. Empty: train on the source only.
    uda.TARGETS = ()
    # Labelled datasets from the targets, however small. Each step on such a target gets as many
    # crops from them as from the source. No other label of a target is read.
    uda.TARGET_LABELS = ()
    # The model's classes, as COCO categories. A run fills this in from DATASETS.TRAIN and
    # MODEL.WEIGHTS, so that its config.yaml builds the model without any dataset.
    uda.CLASSES = []
    # The methods to combine on each target: "restyle", "self_training", "dha", "gan", "fda",
    # "distillation", "advent", "crst", "daf", "fcnw", and "averaging" where there is no teacher.
    # Empty: the targets' steps use source images only.
    uda.METHODS = ("self_training",)
    # Source-only steps at the start; the targets share the rest of SOLVER.MAX_ITER.
    # -1: SOURCE_SHARE of SOLVER.MAX_ITER.
    uda.SOURCE_ITERS = -1
    uda.SOURCE_SHARE = 0.8
    # A published benchmark's classes, which the model then learns, and its rules for scoring:
    # "pq16", "pq13", "cityscapes19", "etm18" or "etm13". Empty: all of the source's classes.
    uda.PROTOCOL = ""
    # Rare class sampling: the share of labelled crops that are made to hold a class which is
    # drawn with a preference for rare ones.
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
    # The share of a stage that the moving average of the weights (the teacher) spans:
    # momentum = 1 - 1 / (span x steps).
    uda.EMA_SPAN = 0.25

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
    # The backbone's factor of SOLVER.BASE_LR. -1: 1 for PanopticFPN, and else 0.1.
    uda.SOLVER.BACKBONE_LR_FACTOR = -1.0
    # Further factors: on targets; for adapters under AdamW; and for the heads from a model's
    # second target on.
    uda.SOLVER.TARGET_LR_FACTOR = 0.2
    uda.SOLVER.ADAPTER_LR_FACTOR = 4.0
    uda.SOLVER.LATER_HEAD_LR_FACTOR = 1.0
    # With SOLVER.LR_SCHEDULER_NAME "StagePolyLR": the share of a stage spent warming up, and the
    # power of the polynomial decay to zero.
    uda.SOLVER.WARMUP_SHARE = 0.05
    uda.SOLVER.DECAY_POWER = 0.9
    # How far along that decay a stage ends.
    uda.SOLVER.DECAY_SHARE = 1.0
    # The largest norm of the whole gradient under AdamW, unless SOLVER.CLIP_GRADIENTS is enabled.
    uda.SOLVER.CLIP_NORM = 1.0
    # Keep BatchNorm's statistics fixed while adapting.
    uda.SOLVER.FREEZE_NORM_ON_TARGETS = True

    restyle = uda.RESTYLE = CfgNode()
    # The looks to choose from for each target. "palette": a source pixel takes the target's colour
    # at its rank of brightness. "local": the target's blurred colour and local contrast. "fda":
    # its lowest frequencies. "colour": the mean and covariance of its colours. With "reversed_"
    # before it, a look is given to the source's negative.
    restyle.LOOKS = (
        "none",
        "palette",
        "reversed_palette",
        "colour",
        "reversed_colour",
        "local",
        "fda",
    )
    # Also try the best look with the target's amount of noise or blur.
    restyle.GRAIN = True
    # How many crops of each domain are compared, in the features of UDA.HMC.FROZEN.MODEL.
    restyle.IMAGES = 16
    # The share of source crops that are restyled.
    restyle.SHARE = 0.75

    uda.SELF_TRAINING = CfgNode()
    # Beside "restyle" or TARGET_LABELS, self-training waits until the model's labels for the target
    # have settled, for at most this share of a stage. Meanwhile only labelled crops train.
    uda.SELF_TRAINING.MAX_WAIT = 0.4
    # The factor of the target loss.
    uda.SELF_TRAINING.WEIGHT = 1.0
    # The lowest class score at which a teacher's mask becomes a pseudo-label.
    uda.SELF_TRAINING.THRESHOLD = 0.5
    # The share of a source crop's segments that is pasted over each target crop.
    uda.SELF_TRAINING.PASTE_SHARE = 0.0
    # The same for the things of a crop from TARGET_LABELS.
    uda.SELF_TRAINING.PASTE_LABELLED_SHARE = 0.5
    # Weight each mask by the share of its pixels above its class's confidence threshold.
    uda.SELF_TRAINING.CONFIDENCE_WEIGHTS = False
    # Ignore pixels at which the teacher's class times mask probability is below this.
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
    # The first centroids come from "source" labels, or from "target" predictions (paper). Without
    # DATASETS.TRAIN, the source's are those that MODEL.WEIGHTS holds, if any.
    hmc.CENTROIDS_FROM = "source"
    # Move source centroids by the difference between the two domains' mean features.
    hmc.SHIFT_CENTROIDS = False
    # How many images they are taken from.
    hmc.CENTROID_IMAGES = 64
    # The share of a stage over which they then follow the target, as UDA.EMA_SPAN. 0: fixed.
    hmc.CENTROID_EMA_SPAN = 0.0
    # Region stage: a mask's mean is taken of its pixels' "probabilities", or "features" (paper).
    hmc.POOL = "probabilities"
    # Superpixel stage: masks grow over "unknown" pixels, or become the "union" (paper).
    hmc.GROW = "unknown"
    # Pixel stage: a mask keeps a superpixel in which its class has this share of the votes
    # (paper: 0.5, which removes most thin and small things)...
    hmc.KEEP_SHARE = 0.1
    # ...and unknown pixels go where the votes point (paper: False).
    hmc.FILL = True
    # Keep a pixel anyway if its class wins a feature cell within this many cells of it.
    hmc.KEEP_RADIUS = 0
    # HMC does not fill an unlabelled pixel whose thing probability is above this, so a missed car
    # is not labelled as road. 1: no limit.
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
    # ...and cached if a picture will be drawn again, up to this size over all processes.
    hmc.FROZEN.CACHE_MB = 2048
    return uda
