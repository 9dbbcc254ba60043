import copy
import pickle
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pytest
import torch
from detectron2.modeling import PanopticFPN, build_model

from tests.helpers import (
    CLASSES,
    KEEP_UNSURE,
    NETWORKS,
    VIT,
    noise,
    same_state,
    tiny_config,
    tiny_network,
)
from unida_d2.continual.memory import Memory, MemorySpec
from unida_d2.modeling import as_network, build_network
from unida_d2.modeling.wrappers.panoptic_fpn import with_class_counts
from unida_d2.utils.errors import UserError

FPN = NETWORKS["panoptic_fpn"]


def config(settings):
    cfg = tiny_config(settings).clone()
    cfg.defrost()
    cfg.UDA.CLASSES = CLASSES.to_coco()
    return cfg


def with_memories(kind="mask_decoder"):
    network = tiny_network(kind).eval()
    network.domains.add_domain("source", [noise()])
    for darker, name in enumerate(("fog", "night"), 2):
        memory = network.new_memory(MemorySpec(rank=2))
        for weight in memory.parameters():
            weight.data.normal_(std=0.01)
        network.domains.add_domain(name, [noise() // darker], memory)
    return network


@torch.no_grad()
def logits_in(network, domain, weights=None):
    with network.use_domain(domain, weights) as memory:
        return network.run([noise()], memory).dense_logits()[0]


@pytest.mark.parametrize("kind", ["mask_decoder", "deeplab"])
def test_detectron2_builds_our_networks_without_a_dataset(kind):
    cfg = config({**NETWORKS[kind], "DATASETS.TRAIN": ()})
    model = build_model(cfg)
    assert model.classes == build_network(cfg).classes == CLASSES
    assert as_network(model, cfg) is model


@pytest.mark.parametrize("training", [True, False])
def test_a_wrapped_subclass_keeps_its_weights_and_modes(training):
    class Mine(PanopticFPN):
        pass

    cfg = config(FPN)
    model = Mine(with_class_counts(cfg, CLASSES)).train(training)
    model.backbone.bottom_up.stem.train(not training)
    modes = [module.training for module in model.modules()]
    network = as_network(model, cfg)
    assert network.training == training
    assert modes == [module.training for module in model.modules()]
    assert list(map(id, network.parameters())) == list(map(id, model.parameters()))


def test_other_models_are_refused():
    with pytest.raises(UserError, match=r"cannot adapt a Linear.*PanopticFPN"):
        as_network(torch.nn.Linear(1, 1), config({}))
    with pytest.raises(UserError, match=r"'RetinaNet' is not one of .*UniDAformer"):
        build_network(config({"MODEL.META_ARCHITECTURE": "RetinaNet"}))


def test_networks_say_which_rate_each_weight_has():
    fpn, vit = tiny_network("panoptic_fpn"), tiny_network(settings=VIT)
    assert fpn.in_backbone("backbone.bottom_up.stem.conv1.weight")
    assert not fpn.in_backbone("backbone.fpn_output2.weight")
    assert vit.own_lr_factor("backbone.vit.blocks.4.attn.qkv.weight") == pytest.approx(0.2 * 0.8)
    assert vit.own_lr_factor("backbone.detail.model.conv1.weight") is None


def test_new_memories_and_routers_follow_the_networks_device():
    state, network = with_memories().state_dict(), tiny_network().to("meta")
    assert {w.device.type for w in network.new_memory(MemorySpec(rank=1)).parameters()} == {"meta"}
    network.resize_domains(state)
    assert {x.device.type for x in network.state_dict().values()} == {network.device.type}
    assert network.device.type == "meta"


def test_weights_that_the_config_froze_get_no_adapter():
    network = tiny_network(settings={**VIT, "UDA.VIT.FROZEN_SHARE": 0.5})
    trained = [name for name, weight in network.named_parameters() if weight.requires_grad]
    network.requires_grad_(False)  # as a stage with an isolated memory does
    memory = copy.deepcopy(network).new_memory(MemorySpec(rank=2))
    assert list(memory.adapt(network.shared_weights())) == trained
    assert len(trained) < len(network.shared_weights())


def test_a_stored_memory_keeps_its_adapters_for_frozen_weights():
    stored, network = (tiny_network(settings={**VIT, "UDA.VIT.FROZEN_SHARE": 1}) for _ in range(2))
    spec = MemorySpec(rank=2)
    everything = Memory(spec, stored.memory_sites, stored.shared_weights())
    for each, memory in ((stored, everything), (network, network.new_memory(spec))):
        each.domains.add_domain("source", [noise()])
        each.domains.add_domain("fog", [noise() // 2], memory)
    network.load_state_dict(stored.state_dict())
    assert same_state(network.state_dict(), stored.state_dict())
    assert network.domains.names == ["source", "fog"]


@pytest.mark.parametrize("kind", ["mask_decoder", "panoptic_fpn"])
def test_threads_in_different_domains_get_the_results_of_one_thread(kind):
    network, domains = with_memories(kind), ["source", "fog", "night"]
    before = copy.deepcopy(network.state_dict())
    expected = {domain: logits_in(network, domain) for domain in domains}

    def agrees(domain):
        kept = network.adapted_weights(domain)
        return all(torch.equal(logits_in(network, domain, x), expected[domain]) for x in (kept, {}))

    with ThreadPoolExecutor(3) as pool:
        assert all(pool.map(agrees, domains * 8))
    assert same_state(network.state_dict(), before)


def test_threads_do_not_wait_for_each_other_without_memories():
    network, both_inside = tiny_network("panoptic_fpn", KEEP_UNSURE).eval(), Barrier(2, timeout=20)
    network.roi_heads.box_head.register_forward_hook(lambda *_: [both_inside.wait(), None][1])
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(lambda _: network.predict(noise(), (64, 96)), range(2))
    assert torch.equal(first.ids, second.ids)


def test_threads_that_predict_in_training_mode_leave_the_mode_alone():
    network = tiny_network("panoptic_fpn", {**KEEP_UNSURE, "MODEL.RESNETS.NORM": "FrozenBN"})
    expected = network.predict(noise(), (64, 96))
    with ThreadPoolExecutor(3) as pool:
        labels = list(pool.map(lambda _: network.predict(noise(), (64, 96)), range(12)))
    assert all(torch.equal(label.ids, expected.ids) for label in labels)
    assert all(module.training for module in network.modules())


def test_a_nested_domain_replaces_the_outer_one():
    network = with_memories()
    expected = {domain: logits_in(network, domain) for domain in network.domains.names}
    with network.use_domain("fog") as memory, torch.no_grad():
        assert all(torch.equal(logits_in(network, name), expected[name]) for name in expected)
        assert torch.equal(network.run([noise()], memory).dense_logits()[0], expected["fog"])


def test_a_network_with_memories_can_be_pickled():
    network = with_memories()
    restored = pickle.loads(pickle.dumps(network))
    assert torch.equal(logits_in(restored, "fog"), logits_in(network, "fog"))


def test_the_source_is_refused_once_a_target_changed_the_shared_weights():
    domains = with_memories().domains
    assert domains.named("source") == "source"
    domains.add_domain("rain", [noise()])
    with pytest.raises(UserError, match=r"rain was learnt in its shared weights.*model_source.pth"):
        domains.named("sour")
    assert (domains.find("sour"), domains.named("rain")) == ("source", "rain")


def test_training_without_labels_names_the_mapper():
    with pytest.raises(UserError, match=r"unida_d2\.PanopticMapper"):
        tiny_network()([{"image": noise()}])
