import hashlib
import http.server
import pickle
import tarfile
import threading
from functools import partial

import numpy as np
import pytest

from mirrorlab.deep.datasets import cifar
from mirrorlab.deep.datasets.images import ImageSet
from mirrorlab.errors import InputError


@pytest.fixture
def records(tmp_path, monkeypatch):
    """A release of four images a batch, in both forms, packed and unpacked, with its own checksums."""
    random, batches = np.random.default_rng(0), {}
    for name in cifar.CHECKSUMS:
        batch = batches[name] = random.integers(10, size=(4, 3073), dtype=np.uint8)
        forms = {
            f"bin/cifar-10-batches-bin/{name}.bin": batch.tobytes(),
            f"py/cifar-10-batches-py/{name}": pickle.dumps({"labels": batch[:, 0].tolist(), "data": batch[:, 1:]}, 3),
        }
        for path, content in forms.items():
            (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / path).write_bytes(content)
    for short, long in (("bin", "binary"), ("py", "python")):
        (tmp_path / long).mkdir()
        with tarfile.open(tmp_path / long / f"cifar-10-{long}.tar.gz", "w:gz") as archive:
            archive.add(tmp_path / short / f"cifar-10-batches-{short}", f"cifar-10-batches-{short}")
    monkeypatch.setattr(
        cifar, "CHECKSUMS", {name: hashlib.sha1(b.tobytes()).hexdigest() for name, b in batches.items()}
    )
    return batches


@pytest.mark.parametrize(
    "root", ["bin", "py", "binary", "python", "py/cifar-10-batches-py", "binary/cifar-10-binary.tar.gz"]
)
def test_every_official_form_gives_the_same_images(records, tmp_path, root):
    images = cifar.load_cifar10(str(tmp_path / root))
    assert images.train_images.shape == (20, 32, 32, 3)
    assert images.train_labels[4:8].tolist() == records["data_batch_2"][:, 0].tolist()
    # Row 2, column 5 of the green plane.
    assert images.held_images[:, 2, 5, 1].tolist() == records["test_batch"][:, 1 + 1024 + 2 * 32 + 5].tolist()
    images.save(tmp_path / "images.npz")
    assert ImageSet.load(tmp_path / "images.npz").digest == cifar.load_cifar10(str(tmp_path / "bin")).digest


@pytest.mark.parametrize(
    "file",
    ["bin/cifar-10-batches-bin/test_batch.bin", "py/cifar-10-batches-py/data_batch_3", "python/cifar-10-python.tar.gz"],
)
@pytest.mark.parametrize("damage", [lambda b: b[: len(b) // 2], lambda b: b[:999] + b"\xff" + b[1000:], lambda b: b""])
def test_damage_is_named(records, tmp_path, file, damage):
    (tmp_path / file).write_bytes(damage((tmp_path / file).read_bytes()))
    with pytest.raises(InputError, match=f"{file}.* damaged"):
        cifar.load_cifar10(str(tmp_path / file.split("/")[0]))


def test_missing_data_is_named(records, tmp_path):
    (tmp_path / "bin/cifar-10-batches-bin/data_batch_4.bin").unlink()
    for root, message in (("bin", "lacks .*data_batch_4"), ("nowhere", "does not exist"), (".", "no CIFAR-10 in")):
        with pytest.raises(InputError, match=message):
            cifar.load_cifar10(str(tmp_path / root))


def test_a_pickle_cannot_run_code(records, tmp_path):
    (tmp_path / "py/cifar-10-batches-py/test_batch").write_text(f"cos\nmkdir\n(V{tmp_path / 'made'}\ntR.")
    with pytest.raises(InputError, match=r"asks to run os\.mkdir"):
        cifar.load_cifar10(str(tmp_path / "py"))
    assert not (tmp_path / "made").exists()


def test_a_download_is_verified_and_kept(records, tmp_path, monkeypatch):
    handler = partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path / "python")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / ".cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setattr(cifar.CIFAR10, "url", f"http://127.0.0.1:{server.server_port}/cifar-10-python.tar.gz")
        with pytest.raises(InputError, match=r"can't download.*data\.root"):  # not the official archive's MD5
            cifar.load_cifar10(None)
        assert not list(tmp_path.glob(".cache/mirrorlab/*.gz"))
        content = (tmp_path / "python/cifar-10-python.tar.gz").read_bytes()
        monkeypatch.setattr(cifar.CIFAR10, "tgz_md5", hashlib.md5(content).hexdigest())
        downloaded = cifar.load_cifar10(None)
        server.shutdown()
    assert downloaded.digest == cifar.load_cifar10(None).digest == cifar.load_cifar10(str(tmp_path / "bin")).digest
