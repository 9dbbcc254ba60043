"""A complete new network, as a user would write it."""

from torch import nn

from unida_d2.modeling import META_ARCH_REGISTRY, SemanticNetwork


@META_ARCH_REGISTRY.register()
class SmallNet(SemanticNetwork):
    class_layers = ("classifier",)

    def __init__(self, cfg):
        super().__init__(cfg, stride=4, feature_widths=[32])
        self.backbone = nn.Sequential(
            nn.Conv2d(self.input_spec.channels, 16, 3, stride=2, padding=1),
            nn.ReLU(),
            nn.Conv2d(16, 32, 3, stride=2, padding=1),
            nn.ReLU(),
        )
        self.classifier = nn.Conv2d(32, self.num_classes, 1)

    def features_and_logits(self, batch):
        features = self.backbone(batch)
        return [(features, self.classifier(features))]
