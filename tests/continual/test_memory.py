import pytest
import torch
import torch.nn.functional as F
from detectron2.utils.events import EventStorage

from tests.helpers import NETWORKS, noise, same_state, street, tiny_network
from unida_d2.continual.memory import MemorySpec, Site, TargetMemory
from unida_d2.continual.router import Router
from unida_d2.utils.errors import UserError


@pytest.mark.parametrize(("local", "pooled"), [(True, True), (True, False), (False, True)])
def test_the_papers_memory(local, pooled):
    head = TargetMemory(Site(6, 3, 1.0), MemorySpec(local=local, pooled=pooled))
    h, expected = torch.randn(2, 6, 4, 5), torch.zeros(2, 3, 4, 5)
    if local:
        expected += torch.einsum("cd,bdyx->bcyx", head.local.weight[..., 0, 0], h)
    if pooled:
        expected += F.relu(h.mean((2, 3)) @ head.pooled.weight[..., 0, 0].T)[..., None, None]
    assert torch.allclose(head(h).expand_as(expected), expected, atol=1e-5)
    assert sum(p.numel() for p in head.parameters()) == 18 * (local + pooled)


@pytest.mark.parametrize("kind", NETWORKS)
def test_a_memory_changes_its_own_domain_only_and_is_restored_with_the_state(kind):
    network, image = tiny_network(settings=NETWORKS[kind]).eval(), noise()
    plain = network.run([image]).dense_logits()[0]
    network.domains.add_domain("source", [image])
    network.domains.add_domain("fog", [image // 2], network.new_memory(MemorySpec(rank=2)))
    memory = network.domains.memory("fog")
    for weight in memory.parameters():
        weight.data.normal_(std=0.003)
    with network.use_domain("fog") as given, EventStorage():
        output = network.train().run([image, image], given)
        sum(output.losses([street(), street()]).values()).backward()
    for part in (memory.heads, memory.adapters):
        assert sum(float(w.grad.abs().sum()) for w in part.parameters() if w.grad is not None) > 0

    other = tiny_network(settings=NETWORKS[kind]).eval()
    fresh = {k: v.clone() for k, v in other.state_dict().items()}
    other.load_state_dict({**network.state_dict(), **fresh})  # without BatchNorm's new statistics
    assert other.domains.names == ["source", "target1"]
    other.domains.names[1] = "fog"
    assert same_state(other.domains.state_dict(), network.domains.state_dict())
    with other.use_domain("fog") as given:
        assert not torch.equal(other.run([image], given).dense_logits()[0], plain)
    with other.use_domain("source") as given:
        assert torch.equal(other.run([image], given).dense_logits()[0], plain)
    without = other.run([image], other.domains.memory("fog")).dense_logits(with_memory=False)
    assert torch.equal(without[0], plain)


def test_the_router_tells_twenty_looks_apart():
    torch.manual_seed(0)
    looks = [(0.3 + 0.5 * torch.rand(3, 1, 1), 50 * torch.rand(3, 1, 1)) for _ in range(20)]
    router = Router()

    def pictures(look, seeds):
        return [(noise(32, 48, seed) * look[0] + look[1]).byte() for seed in seeds]

    for index, look in enumerate(looks):
        router.learn(index, pictures(look, range(6)))
    assert [router(pictures(look, [99])[0]) for look in looks] == list(range(20))


def test_a_domain_is_named_in_full_or_by_a_part():
    domains = tiny_network().domains
    for name in ("source", "data/fog", "data/fog2"):
        domains.add_domain(name, [noise()])
    assert (domains.named("data/fog"), domains.named("g2")) == ("data/fog", "data/fog2")
    with pytest.raises(UserError, match="source, data/fog, data/fog2"):
        domains.named("fog")
