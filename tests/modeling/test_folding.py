import copy

import pytest
import torch
from torch import nn

from unida_d2.modeling.backbones.folding import FoldingConv, fold_norms
from unida_d2.modeling.backbones.timm_backbone import TimmBackbone


@pytest.mark.parametrize("name", ["resnet10t", "resnet14t", "test_resnet", "resnetv2_18"])
@pytest.mark.parametrize("frozen", [False, True])
def test_folding_changes_neither_results_nor_state(name, frozen):
    plain, image = (
        TimmBackbone(name=name, frozen_norm=frozen).eval(),
        torch.randn(1, 3, 32, 32),
    )
    for value in plain.state_dict().values():
        if value.ndim == 1:
            value.uniform_(0.5, 1)
    folding = copy.deepcopy(plain)
    fold_norms(folding)
    assert "v2" in name or any(isinstance(m, FoldingConv) for m in folding.modules())
    assert folding.state_dict().keys() == plain.state_dict().keys()
    converted = nn.SyncBatchNorm.convert_sync_batchnorm(copy.deepcopy(folding))
    for other in [copy.deepcopy(folding), converted][: 1 if "v2" in name else 2]:
        with torch.no_grad():
            for ours, theirs in zip(other(image).values(), plain(image).values(), strict=True):
                assert (ours - theirs).abs().max() <= 1e-4 * theirs.abs().max()
