"""CIFAR-100 and the MNISTs, as small files in the official formats that torchvision reads too."""

import gzip
import hashlib
import http.server
import pickle
import socket
import struct
import sys
import tarfile
import threading
from functools import partial

import numpy as np
import pytest
import yaml
from conftest import ROOT, shell
from torchvision.datasets import CIFAR100, MNIST, FashionMNIST

from mirrorlab.deep.datasets import TITLES, DataSettings, load_images, mnist, official
from mirrorlab.errors import InputError

RELEASES = {"cifar100": CIFAR100, "mnist": MNIST, "fashion_mnist": FashionMNIST}


def md5(content):
    return hashlib.md5(content).hexdigest()


def load(name, root=None, **settings):
    return load_images(DataSettings(name, root and str(root), **settings))


@pytest.fixture
def served(tmp_path, monkeypatch):
    """Every address that a loader knows is this server's."""
    handler = partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path / "packed")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / ".cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setattr(CIFAR100, "url", f"{address}/{CIFAR100.filename}")
        for release in (MNIST, FashionMNIST):
            monkeypatch.setattr(release, "mirrors", [f"{address}/gone/", f"{address}/{release.__name__}/"])
        yield
        server.shutdown()


@pytest.fixture(autouse=True)
def _releases(tmp_path, monkeypatch, served):
    """packed/ holds the downloads, and plain/ what torchvision unpacks them to."""
    random = np.random.default_rng(0)

    def write(path, content):
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_bytes(content)
        return md5(content)

    for title, release in (("MNIST", MNIST), ("Fashion-MNIST", FashionMNIST)):
        packed, plain = [], []
        for (name, _), shape in zip(release.resources, [(12, 28, 28), (12,), (5, 28, 28), (5,)], strict=True):
            values = random.integers(256 if shape[1:] else 10, size=shape, dtype=np.uint8)
            content = struct.pack(f">HBB{len(shape)}I", 0, 8, len(shape), *shape) + values.tobytes()
            plain.append(write(f"plain/{release.__name__}/raw/{name[:-3]}", content))
            packed.append((name, write(f"packed/{release.__name__}/{name}", gzip.compress(content))))
        monkeypatch.setattr(release, "resources", packed)
        monkeypatch.setitem(mnist.UNPACKED, title, plain)

    for name, count in (("train", 12), ("test", 5)):
        batch = {"data": random.integers(256, size=(count, 3072), dtype=np.uint8), "coarse_labels": [0] * count}
        content = pickle.dumps(batch | {"fine_labels": random.integers(100, size=count).tolist()}, 3)
        monkeypatch.setattr(CIFAR100, f"{name}_list", [[name, write(f"plain/cifar-100-python/{name}", content)]])
    names = pickle.dumps({"fine_label_names": [f"thing{number}" for number in range(100)]}, 3)
    monkeypatch.setitem(CIFAR100.meta, "md5", write("plain/cifar-100-python/meta", names))
    with tarfile.open(tmp_path / "packed" / CIFAR100.filename, "w:gz") as archive:
        archive.add(tmp_path / "plain/cifar-100-python", "cifar-100-python")
    monkeypatch.setattr(CIFAR100, "tgz_md5", md5((tmp_path / "packed" / CIFAR100.filename).read_bytes()))


@pytest.mark.parametrize("name", RELEASES)
@pytest.mark.parametrize("root", ["plain", "packed", None])
def test_every_form_agrees_with_torchvision(tmp_path, name, root):
    images = load(name, root and tmp_path / root)
    ours = {True: (images.train_images, images.train_labels), False: (images.held_images, images.held_labels)}
    for train, (pixels, labels) in ours.items():
        theirs = RELEASES[name](tmp_path / "plain", train)
        assert np.array_equal(pixels.squeeze(), np.asarray(theirs.data))
        assert np.array_equal(labels, np.asarray(theirs.targets))
    assert (images.name, len(images.classes)) == (TITLES[name], len(theirs.classes))
    assert images.mean == pytest.approx(images.train_images.mean(axis=(0, 1, 2)))


def test_mnist_is_found_under_the_names_that_unpacking_on_windows_gives(tmp_path):
    digest = load("mnist", tmp_path / "plain").digest
    for file in list(tmp_path.glob("plain/MNIST/raw/*")):
        file.rename(tmp_path / file.name.replace("-idx", ".idx"))
    assert load("mnist", tmp_path).digest == digest


def test_downloads_are_kept_apart_and_a_bad_one_is_not_kept(tmp_path):
    digests = {name: load(name).digest for name in ("mnist", "cifar100")}
    for file in (tmp_path / "packed").rglob("*.gz"):
        file.write_bytes(b"a login page")
    assert digests == {name: load(name).digest for name in digests}
    with pytest.raises(InputError, match=r"can't download.*data\.root.*Fashion-MNIST"):
        load("fashion_mnist")
    assert not list(tmp_path.glob(".cache/mirrorlab/FashionMNIST/raw/*"))


def test_a_stalled_download_gives_up_and_frees_its_lock(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as silent, monkeypatch.context() as patch:
        patch.setattr(official, "STALLED_SECONDS", 0.05)
        patch.setattr(CIFAR100, "url", f"http://127.0.0.1:{silent.getsockname()[1]}/file")
        with pytest.raises(InputError, match=r"can't download.*timed out"):
            load("cifar100")
    assert socket.getdefaulttimeout() is None
    assert len(load("cifar100").classes) == 100


def test_other_files_are_refused(tmp_path):
    with pytest.raises(InputError, match="not that of the official Fashion-MNIST"):
        load("fashion_mnist", tmp_path / "plain/MNIST")
    (tmp_path / "plain/cifar-100-python/test").write_text(f"cos\nmkdir\n(V{tmp_path / 'made'}\ntR.")
    with pytest.raises(InputError, match="test is damaged"):
        load("cifar100", tmp_path / "plain")
    assert not (tmp_path / "made").exists()
    for name in RELEASES:
        with pytest.raises(InputError, match=f"no {TITLES[name]} in"):
            load(name, tmp_path)


@pytest.mark.parametrize(("name", "channels"), [("mnist", 1), ("cifar100", 3)])
def test_a_published_set_can_be_resized(tmp_path, name, channels):
    small, large = (load(name, tmp_path / "plain", size=size) for size in (None, 64))
    assert large.held_images.shape == (5, 64, 64, channels)
    assert large.train_images.mean(axis=(1, 2)) == pytest.approx(small.train_images.mean(axis=(1, 2)), abs=1)


def test_only_sets_of_known_content_may_be_flipped():
    assert {name for name in TITLES if DataSettings(name, "x").flippable} == {"cifar10", "cifar100", "fashion_mnist"}


def test_every_set_has_its_config_file():
    assert {file.stem: yaml.safe_load(file.read_text())["name"] for file in ROOT.glob("conf/data/*.yaml")} == {
        name: name for name in TITLES
    }


@pytest.mark.slow
def test_the_default_model_and_folders_do_not_wait_for_torchvision():
    code = "import sys, mirrorlab.deep.datasets, mirrorlab.deep.datasets.folder, mirrorlab.deep.models as m; "
    code += "m.build_model('resnet18', seed=0, channels=1, classes=2, size=8, width=1); print(*sys.modules)"
    assert "torchvision" not in shell(sys.executable, "-c", code, cwd=ROOT / "src").split()
