import os
import shutil

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps
from sklearn.datasets import load_sample_image

from mirrorlab.deep.datasets import DataSettings, folder, load_images, memory
from mirrorlab.deep.datasets.images import ImageSet, channel_statistics
from mirrorlab.deep.datasets.pictures import decode
from mirrorlab.errors import InputError

COLOUR = (200, 100, 50)


def save(path, picture=None, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    (picture or Image.new("RGB", (8, 8), COLOUR)).save(path, **options)
    return str(path)


def fill(root, **counts):
    """Grey pictures, each of one level: 100 times its class's place, plus its own number."""
    for place, (name, count) in enumerate(counts.items()):
        for number in range(count):
            save(root / name / f"{number}.png", Image.new("L", (8, 8), 100 * place + number))
    return root


def load(root, **settings):
    return load_images(DataSettings("folder", str(root), **settings))


def levels(images):
    return sorted(images[:, 0, 0, 0].tolist())


def every(images):
    return np.concatenate([images.train_images, images.held_images])


@pytest.mark.parametrize(
    ("name", "mode", "size"),
    [
        ("a.JPG", "RGB", (900, 300)),
        ("a.jpeg", "CMYK", (30, 70)),
        ("a.PNG", "RGBA", (3, 5)),
        ("a.png", "P", (40, 40)),
        ("a.gif", "P", (17, 9)),
        ("a.Tiff", "CMYK", (16, 16)),
        ("a.bmp", "RGB", (1, 1)),
        ("a.webp", "RGBA", (50, 20)),
    ],
)
def test_every_mode_and_size_keeps_its_colour(tmp_path, name, mode, size):
    picture = Image.new("RGB", size, COLOUR).convert(mode, palette=Image.Palette.ADAPTIVE)
    pixels, _ = decode(save(tmp_path / name, picture), 16, crop=False)
    assert pixels.shape == (16, 16, 3)
    assert np.abs(pixels - np.array(COLOUR)).max() <= 3


@pytest.mark.parametrize("extension", ["jpg", "png", "tif", "webp"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation_is_applied_once(tmp_path, extension, orientation):
    corners = Image.fromarray(np.array([[0, 80], [160, 240]], np.uint8)).resize((96, 64), Image.Resampling.NEAREST)
    exif = Image.Exif()
    exif[0x0112] = orientation
    path = save(tmp_path / f"a.{extension}", corners.convert("RGB"), exif=exif)
    corners.info["exif"] = exif.tobytes()
    expected = np.asarray(ImageOps.exif_transpose(corners).resize((2, 2), Image.Resampling.NEAREST), int)
    assert np.abs(decode(path, 8, crop=False)[0][1::5, 1::5, 0] - expected).max() <= 8


@pytest.mark.parametrize("ink", [0, 255])
def test_strokes_on_a_transparent_ground_stay_visible(tmp_path, ink):
    pixels = np.full((8, 8, 4), ink, np.uint8)
    pixels[..., 3] = 255 * np.eye(8)
    decoded, _ = decode(save(tmp_path / "a.png", Image.fromarray(pixels)), 8, crop=False)
    assert np.array_equal(decoded[..., 0], np.where(np.eye(8), ink, 128))


def test_the_whole_picture_is_kept_unless_it_is_cropped(tmp_path):
    path = save(tmp_path / "a.png", Image.fromarray(np.repeat(np.uint8([[250, 0, 0, 0, 250]] * 20), 20, axis=1)))
    assert decode(path, 10, crop=False)[0][0, 0] == 250
    assert not decode(path, 10, crop=True)[0].any()


@pytest.mark.parametrize(("top", "kind"), [(65535, "u2"), (65535, ">u2"), (4095, "u2"), (255, "i4"), (0.5, "f4")])
def test_deep_pictures_share_one_scale(tmp_path, top, kind):
    ramp = np.linspace(0, 1, 64).reshape(8, 8)
    for name, share in (("a/1", 1), ("a/2", 1), ("b/1", 0.2), ("b/2", 0.2)):
        save(tmp_path / f"{name}.tif", Image.fromarray((ramp * share * top).astype(kind)))
    images = load(tmp_path)
    assert np.abs(images.train_images[..., 0] - 255 * np.stack([ramp, 0.2 * ramp])).max() <= 1.5


def test_a_set_is_grey_until_one_picture_has_colour(tmp_path):
    assert load(fill(tmp_path, a=50, b=50)).channels == 1
    fill(tmp_path / "late/train", a=50, b=50)
    save(tmp_path / "late/test/a/colour.png")
    images = load(tmp_path / "late")
    assert images.held_images[0, 0, 0].tolist() == list(COLOUR)
    assert levels(images.train_images[..., 2:]) == [*range(50), *range(100, 150)]


def test_the_split_is_stratified_and_survives_a_move(tmp_path):
    images = load(fill(tmp_path / "here", a=50, b=30, c=1))
    assert (images.classes, images.held_out, images.side) == (("a", "b", "c"), "test", 8)
    assert np.bincount(images.held_labels).tolist() == [10, 6]
    assert levels(every(images)) == [*range(50), *range(100, 130), 200]
    assert np.array_equal(images.train_images[:, 0, 0, 0] // 100, images.train_labels)
    assert levels(images.held_images)[:10] != list(range(10))
    assert np.bincount(images.with_validation(8).held_labels).tolist() == [5, 3]
    assert load(shutil.move(tmp_path / "here", tmp_path / "there")).digest == images.digest


@pytest.mark.parametrize(
    ("train", "held", "held_out"),
    [
        ("train", "test", "test"),
        ("Train", "VAL", "validation"),
        ("TRAINING", "valid", "validation"),
        ("unpacked/train", "unpacked/Validation", "validation"),
        ("seg_train/seg_train", "seg_test/seg_test", "test"),
    ],
)
def test_split_folders_are_followed(tmp_path, train, held, held_out):
    fill(tmp_path / train, a=3, b=3, c=2)
    fill(tmp_path / held, a=0, b=2)
    images = load(tmp_path)
    assert (images.classes, images.held_out, len(images.train_labels)) == (("a", "b", "c"), held_out, 8)
    assert images.held_labels.tolist() == [1, 1]


def test_test_is_held_out_before_validation_if_it_has_labels(tmp_path, caplog):
    for name, count in (("train", 5), ("val", 2), ("test", 3)):
        fill(tmp_path / name, a=count, b=count)
    assert len(load(tmp_path).held_labels) == 6
    assert f"not using {tmp_path / 'val'}" in caplog.text
    assert len(load(tmp_path, held_out="validation").held_labels) == 4
    shutil.rmtree(tmp_path / "test")
    save(tmp_path / "test/unlabelled.png")
    assert load(tmp_path).held_out == "validation"
    with pytest.raises(InputError, match="no test folder"):
        load(tmp_path, held_out="test")


def test_a_class_may_be_called_train(tmp_path):
    assert load(fill(tmp_path / "a", bus=2, train=2)).classes == ("bus", "train")
    assert load(fill(tmp_path / "b", test_failed=2, test_passed=2)).classes == ("test_failed", "test_passed")


def test_our_own_figures_are_no_class(tmp_path):
    save(tmp_path / "mlruns/1/artifacts/loss.png")
    save(tmp_path / "runs/report-1/figures/loss.png")
    (tmp_path / "runs/report-1/report.html").touch()
    assert load(fill(tmp_path, a=2, figures=2)).classes == ("a", "figures")


@pytest.mark.parametrize("extension", ["jpg", "png", "webp"])
def test_damaged_exif_does_not_lose_a_picture(tmp_path, extension):
    assert decode(save(tmp_path / f"a.{extension}", exif=b"Exif\0\0nonsense"), 8, crop=False)[0].shape == (8, 8, 3)


def test_strays_are_left_out_and_nested_pictures_are_found(tmp_path, caplog):
    fill(tmp_path, a=2, b=2)
    for name in (".DS_Store", "a/._0.png", "a/Thumbs.db", "__MACOSX/a/._1.png", "b/notes.txt", "b/.cache/x.png"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(b"\0\5\26\7")
    save(tmp_path / "a/2024/june/0.png", Image.new("L", (9, 9), 7))
    save(tmp_path / "b/download", Image.new("L", (9, 9), 107), format="PNG")
    save(tmp_path / "cover.png")
    (tmp_path / "a/loop").symlink_to(tmp_path)
    (tmp_path / "empty").mkdir()
    os.mkfifo(tmp_path / "a/pipe")
    images = load(tmp_path)
    assert (images.classes, levels(every(images))) == (("a", "b"), [0, 1, 7, 100, 101, 107])
    assert all(name in caplog.text for name in ("notes.txt", "cover.png", "empty"))
    assert "Thumbs" not in caplog.text


def test_every_unreadable_picture_is_named(tmp_path, caplog):
    fill(tmp_path, a=10, b=10)
    save(cut := tmp_path / "a/cut.jpg", Image.effect_noise((200, 200), 50))
    cut.write_bytes(cut.read_bytes()[:3000])
    (tmp_path / "a/empty.png").touch()
    (tmp_path / "b/IMG_1.HEIC").write_bytes(b"\0\0\0\x18ftypheic" + bytes(50))
    (tmp_path / "b/gone.jpg").symlink_to("nowhere")
    names = r"(?s)a/cut.jpg: .*truncated.*a/empty.png.*b/IMG_1.HEIC: .*converted.*b/gone.jpg: .*link"
    with pytest.raises(InputError, match=names):
        load(tmp_path)
    images = load(tmp_path, skip_unreadable=True)
    assert levels(every(images)) == [*range(10), *range(100, 110)]
    assert np.array_equal(every(images)[:, 0, 0, 0] // 100, np.concatenate([images.train_labels, images.held_labels]))
    assert "IMG_1.HEIC" in caplog.text


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (["1.png", "2.png"], "two or more classes, and has none"),
        (["a/1.png", "a/2.png"], "two or more classes, and has a"),
        (["a/1.png", "b/1.png"], "too few pictures"),
        (["train/1.png", "train/2.png", "test/1.png"], "no train/ with class folders"),
        (["train/a/1.png", "train/b/1.png", "test/a/1.png", "test/z/1.png"], "no training pictures: z"),
        (["train/a/1.png", "train/b/1.png", "val/a/1.png", "valid/a/1.png"], "more than one validation"),
        (["train/a/1.png", "train/b/1.png", "extra/1.png"], "can't tell whether"),
        (["train/day/1.png", "train/night/1.png", "test_tube/1.png", "bus/1.png"], "can't tell whether"),
    ],
)
def test_a_layout_that_makes_no_sense_is_refused(tmp_path, files, message):
    for name in files:
        save(tmp_path / name)
    with pytest.raises(InputError, match=message):
        load(tmp_path)


def test_a_set_too_large_for_memory_is_refused_before_decoding(tmp_path, monkeypatch):
    fill(tmp_path, a=5, b=5)
    monkeypatch.setattr(memory, "available_bytes", lambda: 10_000)
    assert load(tmp_path, size=28).side == 28
    monkeypatch.delattr(folder, "_decoded")
    with pytest.raises(InputError, match=r"10 images of 29×29 pixels need .* data.size=28"):
        load(tmp_path, size=29)
    with pytest.raises(InputError, match="1,797 images"):
        load_images(DataSettings("digits", size=16))


@pytest.mark.parametrize(
    ("line", "file"), [("0::/job/step", "job/memory.max"), ("4:memory:/job/step", "memory/job/memory.limit_in_bytes")]
)
def test_a_containers_limit_counts(tmp_path, line, file):
    (tmp_path / "own").write_text(f"1:cpu:/\n{line}\n")
    (tmp_path / file).parent.mkdir(parents=True)
    (tmp_path / file).write_text(f"{10**12}\n")
    (tmp_path / "memory.max").write_text("max\n")
    [left] = memory._limits(tmp_path / "own", tmp_path)
    assert 0.9e12 < left < 1e12


@given(st.integers(0, 2**32 - 1), st.integers(1, 256), st.sampled_from([1, 3]))
def test_statistics_agree_with_numpy(seed, top, channels):
    images = np.random.default_rng(seed).integers(top, size=(5, 4, 4, channels), dtype=np.uint8)
    mean, deviation = channel_statistics(images)
    assert mean == pytest.approx(images.mean(axis=(0, 1, 2)))
    assert deviation == pytest.approx(np.maximum(images.std(axis=(0, 1, 2)), 1))


def test_class_names_are_stored_and_files_without_them_load(tmp_path, digits):
    load(fill(tmp_path / "set", café=2, tea=2)).save(tmp_path / "new.npz")
    assert ImageSet.load(tmp_path / "new.npz").classes == ("café", "tea")
    old = {key: value for key, value in vars(digits).items() if key not in ("classes", "digest")}
    np.savez(tmp_path / "old.npz", format=1, **old)
    loaded = ImageSet.load(tmp_path / "old.npz")
    assert (loaded.classes, loaded.digest) == (tuple("0123456789"), digits.digest)


@pytest.mark.parametrize(
    "settings",
    [{"name": "svhn"}, {"name": "folder"}, {"size": 0}, {"held_share": 1.0}, {"held_out": "val"}, {"crop": True}],
)
def test_bad_settings_are_refused(settings):
    with pytest.raises(InputError, match=r"data\.\w+ must be"):
        DataSettings(**settings)


@pytest.mark.filterwarnings("ignore:This DataLoader will create")  # on a machine with one core
def test_worker_processes_give_the_same_set_and_the_same_errors(tmp_path, monkeypatch):
    alone, state = load(fill(tmp_path, a=30, b=30), size=12), torch.get_rng_state()
    monkeypatch.setattr(folder, "_PIXELS_PER_WORKER", 50_000)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    assert load(tmp_path, size=12).digest == alone.digest
    assert torch.equal(state, torch.get_rng_state())
    for number in range(30):
        (tmp_path / f"a/{number}.png").write_bytes(b"")
    with pytest.raises(InputError, match="and perhaps more"):
        load(tmp_path)


@pytest.mark.parametrize("size", [(640, 427), (100, 333), (20, 30)])
def test_resizing_agrees_with_pillow(tmp_path, size):
    photo = Image.fromarray(load_sample_image("china.jpg")).resize(size)
    expected = np.asarray(photo.resize((48, 48), Image.Resampling.BILINEAR), int)
    assert np.abs(decode(save(tmp_path / "a.png", photo), 48, crop=False)[0] - expected).mean() < 2
