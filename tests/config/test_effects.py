"""Keys that no shipped config sets, mostly published hyper-parameters, each change a run."""

import pytest
import torch

from tests.helpers import KEEP_UNSURE, NETWORKS, VIT, same_state, trainer_for
from unida_d2.continual.memory import TARGET_MEMORY_REGISTRY, TargetMemory


@TARGET_MEMORY_REGISTRY.register()
class DoubledMemory(TargetMemory):
    def forward(self, features):
        return 2 * super().forward(features)


MEMORY = {"UDA.MEMORY.KIND": "isolated", "UDA.MEMORY.SHARE": 0.2}
TWO_TARGETS = {"SOLVER.MAX_ITER": 5, "UDA.MEMORY.KIND": "etm", "UDA.METHODS": "distillation"}
# The settings under which they apply, and other values than their defaults.
CASES = {
    "centers": (
        {},
        {
            "MODEL.UNIDAFORMER.LOSS.CENTER": 1,
            "MODEL.UNIDAFORMER.LOSS.OFFSET": 1,
        },
    ),
    "mask_decoder": (
        NETWORKS["mask_decoder"],
        {
            "MODEL.UNIDAFORMER.DENSE_VOTE_WEIGHT": 0.9,
            "MODEL.UNIDAFORMER.DUPLICATE_IOU": 1,
            "MODEL.UNIDAFORMER.MASK_DECODER.MASKED_ATTENTION": False,
            "MODEL.UNIDAFORMER.LOSS.NO_OBJECT": 1,
            "UDA.SELF_TRAINING.WEIGHT": 0.1,
            "UDA.HMC.COMPACTNESS": 1,
            "UDA.HMC.FROZEN.PATCH_PIXELS": 16,
            "UDA.MEMORY.ROUTER_IMAGES": 2,
        },
    ),
    "detr": (NETWORKS["detr"], {"MODEL.UNIDAFORMER.LOSS.BOX": 1, "MODEL.UNIDAFORMER.LOSS.GIOU": 9}),
    "deeplab": (
        NETWORKS["deeplab"],
        {"MODEL.DEEPLABV2.AUXILIARY": 1, "MODEL.DEEPLABV2.FIXED_NORM_SCALE": False},
    ),
    "vit": (VIT, {"UDA.VIT.LR_FACTOR": 1, "UDA.VIT.LAYER_DECAY": 0.1}),
    "memory": (MEMORY, {"UDA.SOLVER.ADAPTER_LR_FACTOR": 1, "UDA.MEMORY.HEAD": "DoubledMemory"}),
    "distillation": (TWO_TARGETS, {"UDA.DISTILLATION.TEMPERATURE": 0.5}),
    "fda": ({"UDA.METHODS": "fda"}, {"UDA.FDA.BETA": 0.2, "UDA.FDA.ENTROPY_WEIGHT": 9}),
    "crst": ({"UDA.METHODS": "crst"}, {"UDA.CRST.IMAGES": 1, "UDA.CRST.WEIGHT": 9}),
    "fcnw": ({"UDA.METHODS": "fcnw"}, {"UDA.ALIGNMENT.WEIGHT": 9, "UDA.ALIGNMENT.WIDTH": 8}),
}


@pytest.mark.parametrize("case", CASES)
def test_each_key_changes_what_is_learnt(case, data, tmp_path):
    settings, changes = CASES[case]
    values = {**data, **KEEP_UNSURE, "DATASETS.TEST": (), "UDA.SOURCE_ITERS": 2, **settings}
    if settings is TWO_TARGETS:
        values["UDA.TARGETS"] = data["UDA.TARGETS"], data["DATASETS.TRAIN"]

    def learnt(name, change):
        trainer = trainer_for(values | change, tmp_path / name)
        trainer.train()
        return {k: v for k, v in trainer.model.state_dict().items() if torch.is_floating_point(v)}

    usual = learnt("usual", {})
    assert same_state(usual, learnt("again", {}))
    assert not [
        key for key, value in changes.items() if same_state(usual, learnt(key, {key: value}))
    ]
