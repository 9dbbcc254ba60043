import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from tests.helpers import (
    KEEP_UNSURE,
    NETWORKS,
    final_state,
    noise,
    same_state,
    street,
    train_command,
    trainer_for,
)
from unida_d2.checkpoint import run_folder
from unida_d2.data.loading.augmentation import View
from unida_d2.data.loading.samples import SOURCE, Sample
from unida_d2.methods.restyle.choice import choose_style
from unida_d2.methods.restyle.looks import LOOKS
from unida_d2.methods.restyle.style import Style
from unida_d2.methods.self_training import readiness

BOTH = {"UDA.METHODS": ("restyle", "self_training"), **KEEP_UNSURE}
REVERSED = {"UDA.RESTYLE.LOOKS": ("reversed_palette",), "UDA.RESTYLE.GRAIN": False}


def sample(image, label=None):
    return Sample("", image, View.identity(tuple(image.shape[1:])), label)


def spots(spot, ground, seed=0):
    """A quarter of the picture has the colour `spot`."""
    cells = torch.randperm(24, generator=torch.Generator().manual_seed(seed)).view(4, 6) < 6
    inside = cells.repeat_interleave(12, 0).repeat_interleave(12, 1)
    colours = (torch.tensor(x, dtype=torch.uint8).view(3, 1, 1) for x in (spot, ground))
    return sample(torch.where(inside, *colours))


class Pixels:
    """Stands for the frozen transformer. A patch's vector is its mean colour, and its roughness."""

    depth = 1

    def __call__(self, image, blocks, patch_pixels):
        patches = image.float().unfold(1, 12, 12).unfold(2, 12, 12).flatten(3)
        return torch.cat([patches.mean(3) - 128, 5 * patches.std(3)]).permute(1, 2, 0)


sides = st.integers(1, 40)


@given(st.sampled_from(list(LOOKS)), st.booleans(), sides, sides, sides, sides, st.booleans())
def test_any_style_fits_any_two_pictures(look, grain, height, width, rows, columns, flat):
    label = street()
    source, target = noise(height, width) * (not flat), noise(rows, columns, 1)
    before = source.clone()
    with np.errstate(all="raise", under="ignore"):
        styled = Style(look, grain).apply(sample(source, label), sample(target))
    assert styled.image.shape == source.shape and styled.image.dtype == torch.uint8
    assert styled.label is label and torch.equal(source, before)


def test_the_reversed_palette_turns_light_spots_into_the_targets_dark_ones():
    source, stained = spots((200,) * 3, (10,) * 3), ((70, 20, 120), (240, 200, 220))
    styled = Style("reversed_palette").apply(source, spots(*stained, seed=1))
    assert torch.equal(styled.image, spots(*stained).image)


@pytest.mark.parametrize("look", ["palette", "local", "fda", "colour"])
def test_a_look_takes_the_targets_mean_colour(look):
    target = noise(seed=1) // 4 + torch.tensor([150, 20, 80], dtype=torch.uint8).view(3, 1, 1)
    styled = Style(look).apply(sample(noise() // 3), sample(target))
    assert (styled.image.float() - target).mean((1, 2)).abs().max() < 3


def test_grain_adds_noise_or_removes_it():
    flat, rough = sample(noise() * 0 + 116), sample(noise() // 8 + 100)
    spread = rough.image.float().std()
    assert 0.5 * spread < Style(grain=True).apply(flat, rough).image.float().std() < 1.5 * spread
    assert Style(grain=True).apply(rough, flat).image.float().std() < 0.2 * spread


@pytest.mark.parametrize(
    ("colours", "rough", "expected"),
    [
        (((200,) * 3, (10,) * 3), 0, Style()),
        (((200,) * 3, (10,) * 3), 4, Style(grain=True)),
        (((70, 20, 120), (240, 200, 220)), 0, Style("reversed_palette")),
    ],
)
def test_the_style_nearest_to_the_target_is_chosen(colours, rough, expected):
    sources = [spots((200,) * 3, (10,) * 3, seed) for seed in range(3)]
    targets = [spots(*colours, seed) for seed in range(3, 6)]
    if rough:
        targets = [sample(x.image + noise(48, 72) // rough // 2) for x in targets]
    looks = ("none", "reversed_palette")
    assert choose_style(Pixels(), sources, targets, looks, True)[0] == expected


@pytest.mark.parametrize("kind", NETWORKS)
def test_every_network_trains_on_the_restyled_source(kind, data, tmp_path):
    values = {**data, **NETWORKS[kind], **REVERSED, "UDA.METHODS": "restyle", "DATASETS.TEST": ()}
    some, none = (
        final_state(values | {"UDA.RESTYLE.SHARE": x}, tmp_path / str(x)) for x in (1.0, 0.0)
    )
    assert not same_state(some, none)


def test_the_log_and_the_report_show_the_choice(data, tmp_path):
    assert train_command({**data, **BOTH, **REVERSED, "OUTPUT_DIR": tmp_path}) == 0
    assert " is reversed_palette. Similarity" in (tmp_path / "log.txt").read_text()
    page = (tmp_path / "report.html").read_text()
    assert "<figcaption>reversed palette: " in page and ", chosen</figcaption>" in page
    assert Image.open(tmp_path / "examples/001/1-decision.jpg").size == (96, 64)


def test_later_methods_start_from_the_restyled_source(data, tmp_path):
    trainer = trainer_for({**data, **BOTH, **REVERSED}, tmp_path)
    stage, method = trainer.stages[-1], trainer.adaptation.methods["restyle"]
    method.start_stage(trainer.model, stage)
    (plain,), (styled,) = (
        x.streams[SOURCE].uncropped(1) for x in (stage, method.stage_for_later_methods(stage))
    )
    assert torch.equal(plain.label.ids, styled.label.ids)
    assert not torch.equal(plain.image, styled.image)


@pytest.mark.parametrize(("needed", "first"), [(0.0, 4), (1.1, 12)])
def test_self_training_waits_until_labels_settle_or_its_time_is_up(
    needed, first, data, tmp_path, monkeypatch
):
    monkeypatch.setattr(readiness, "_SETTLED", needed)
    values = {**data, **BOTH, "UDA.SOURCE_ITERS": 2, "SOLVER.MAX_ITER": 22, "DATASETS.TEST": ()}
    trainer = trainer_for(values | {"UDA.SELF_TRAINING.MAX_WAIT": 0.5}, tmp_path)
    trainer.train()
    steps = [step for _, step in trainer.storage.history("loss_dense_target").values()]
    assert steps == list(range(first, 22))


@pytest.mark.parametrize("stop", [4, 8])
def test_a_run_resumes_exactly_while_it_waits_and_after(stop, data, tmp_path, monkeypatch):
    monkeypatch.setattr(readiness, "_SETTLED", 1.1)
    values = {**data, **BOTH, **REVERSED, "UDA.SOURCE_ITERS": 2, "DATASETS.TEST": ()}
    values |= {"SOLVER.MAX_ITER": 12, "SOLVER.CHECKPOINT_PERIOD": 4}
    whole = final_state(values, tmp_path)
    for file in run_folder.checkpoints(tmp_path):
        if file.name != f"model_{stop - 1:07d}.pth":
            file.unlink()
    trainer = trainer_for(values, tmp_path, resume=True)
    assert trainer.start_iter == stop
    trainer.train()
    assert same_state(whole, trainer.adaptation.state_dict())


def test_without_frozen_features_the_first_look_is_used(data, tmp_path):
    offline = {"UDA.HMC.FEATURES": "teacher", "UDA.HMC.FROZEN.MODEL": "no such model"}
    values = {**data, **BOTH, **offline, "UDA.RESTYLE.LOOKS": ("local", "none")}
    trainer = trainer_for(values, tmp_path)
    trainer.train()
    assert trainer.adaptation.methods["restyle"].style == Style("local")


def test_an_unknown_look_is_refused(data, tmp_path, capsys):
    assert train_command({**data, **BOTH, "UDA.RESTYLE.LOOKS": "sepia", "OUTPUT_DIR": tmp_path})
    assert "UDA.RESTYLE.LOOKS" in capsys.readouterr().err
