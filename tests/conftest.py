import pytest
import timm
import torch
from hypothesis import settings

from tests.downloads import write_downloads
from tests.helpers import street, train_command, write_dataset, write_pictures
from unida_d2.utils.errors import log_once

settings.register_profile("quick", max_examples=30, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")
torch.set_num_threads(1)


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("UNIDA_D2_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True)
def messages_not_yet_logged():
    log_once.cache_clear()


@pytest.fixture(scope="session")
def all_downloads(tmp_path_factory):
    return write_downloads(tmp_path_factory.mktemp("downloads"))


@pytest.fixture
def downloads(all_downloads, monkeypatch):
    """DETECTRON2_DATASETS, with a few generated frames of every download. Do not change it."""
    monkeypatch.setenv("DETECTRON2_DATASETS", str(all_downloads))
    return all_downloads


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    """Config values that name a small source and target."""
    root = tmp_path_factory.mktemp("data")
    source = write_dataset(root / "source", [street(64, 96), street(70, 90), street(50, 120)])
    target = write_pictures(root / "target")
    return {"DATASETS.TRAIN": source, "DATASETS.TEST": source, "UDA.TARGETS": target}


@pytest.fixture(scope="session")
def trained(data, tmp_path_factory):
    """The folder of a finished run, with adaptation."""
    folder = tmp_path_factory.mktemp("run")
    values = {**data, "OUTPUT_DIR": folder, "SOLVER.MAX_ITER": 150, "SOLVER.BASE_LR": 0.004}
    assert train_command(values) == 0
    return folder


@pytest.fixture
def no_download(monkeypatch):
    """Every timm model gets fixed random weights in place of its pretrained ones."""
    create = timm.create_model

    def without_download(name, **options):
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(1)
            return create(name, **{**options, "pretrained": False})

    monkeypatch.setattr(timm, "create_model", without_download)
