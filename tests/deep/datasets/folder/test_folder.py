import os
import shutil
import zlib

import joblib
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps
from sklearn.datasets import load_sample_image

from mirrorlab.deep.datasets import DataSettings, load_images, memory
from mirrorlab.deep.datasets.folder import reading
from mirrorlab.deep.datasets.images import ImageSet, channel_statistics
from mirrorlab.deep.datasets.pictures import decode
from mirrorlab.errors import InputError

COLOUR = (200, 100, 50)


def save(path, picture=None, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    (picture or Image.new("RGB", (8, 8), COLOUR)).save(path, **options)
    return str(path)


def fill(root, side=8, **counts):
    """Grey pictures, each of one level: 100 times its class's place, plus its own number."""
    for place, (name, count) in enumerate(counts.items()):
        for number in range(count):
            save(root / name / f"{number}.png", Image.new("L", (side, side), 100 * place + number))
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
    for name, share in (("train/a", 1), ("train/b", 0.2), ("test/a", 0.5), ("test/b", 0.1)):
        save(tmp_path / name / "1.tif", Image.fromarray((ramp * share * top).astype(kind)))
    images = load(tmp_path)
    assert np.abs(images.train_images[..., 0] - 255 * np.stack([ramp, 0.2 * ramp])).max() <= 1.5


def noise(root, low=0, high=1000, kind="u2", side=16):
    random = np.random.default_rng(0)
    for path in (root / split / name / f"{n}.tif" for split in ("train", "test") for name in "ab" for n in range(5)):
        save(path, Image.fromarray(random.uniform(low, high, (side, side)).astype(kind)))
    return root


def overwrite(path, where, value):
    with Image.open(path) as picture:
        pixels = np.array(picture)
    pixels[where] = value
    save(path, Image.fromarray(pixels))


@pytest.mark.parametrize("where", [np.s_[0, 0], np.s_[:8]])
def test_a_held_out_picture_has_no_say_in_the_scale(tmp_path, where):
    before = load(noise(tmp_path))
    overwrite(tmp_path / "test/a/0.tif", where, 65535)
    after = load(tmp_path)
    assert np.array_equal(after.train_images, before.train_images)
    assert (after.held_images[0][where] == 255).all()


@pytest.mark.parametrize(("kind", "value"), [("u2", 65535), ("f4", 1e9), ("i4", -32768)])
@pytest.mark.parametrize("files", ["train/a/0.tif", "*/*/*"])
def test_hot_and_dead_pixels_cost_no_grey_levels(tmp_path, kind, value, files):
    before = every(load(noise(tmp_path, kind=kind))).astype(int)
    for file in tmp_path.glob(files):
        overwrite(file, np.s_[0, 3], value)
    assert np.abs(every(load(tmp_path)) - before)[:, 1:].max() <= 3


def test_a_narrow_band_of_values_gets_all_the_grey_levels(tmp_path):
    assert len(np.unique(load(noise(tmp_path, 30_000, 30_500)).train_images)) > 200


@pytest.mark.parametrize(("kind", "value"), [("u2", 65535), ("f4", -99999)])
@pytest.mark.parametrize("where", [np.s_[:3, :3], np.s_[:]])
def test_one_spoilt_picture_costs_the_others_no_grey_levels(tmp_path, kind, value, where):
    overwrite(noise(tmp_path, high=4095, kind=kind) / "train/a/0.tif", where, value)
    assert np.median([len(np.unique(image)) for image in load(tmp_path).train_images]) > 150


def test_a_scale_that_flattens_most_pictures_is_refused(tmp_path):
    overwrite(noise(tmp_path) / "train/b/3.tif", np.s_[:4], 65535)
    overwrite(tmp_path / "train/b/4.tif", np.s_[:4], 60000)
    with pytest.raises(InputError, match=r"under 8 grey levels.*b.3\.tif"):
        load(tmp_path)


def test_sixteen_bit_colour_that_lies_in_the_low_bits_is_refused(tmp_path):
    def chunk(body):
        return (len(body) - 4).to_bytes(4) + body + zlib.crc32(body).to_bytes(4)

    def write(factor):  # Pillow can't
        for level, name in enumerate(("a/1", "a/2", "b/1", "b/2"), 1):
            line = b"\0" + (factor * level).to_bytes(2) * 3
            bodies = b"IHDR\0\0\0\1\0\0\0\1\x10\2\0\0\0", b"IDAT" + zlib.compress(line), b"IEND"
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / f"{name}.png").write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, bodies)))

    write(256 * 50)
    assert levels(every(load(tmp_path))) == [50, 100, 150, 200]
    write(256)
    with pytest.raises(InputError, match="top 8 bits"):
        load(tmp_path)


@pytest.mark.parametrize(("top", "kind"), [(65535, "u2"), (4095, "u2"), (1, "f4")])
def test_white_is_zero_is_no_negative(tmp_path, top, kind):
    ramp = np.linspace(0, 1, 64).reshape(8, 8)
    for name, values in (("train/a", ramp), ("train/b", ramp.T), ("test/a", ramp[::-1])):
        save(tmp_path / name / "1.tif", Image.fromarray((values * top).astype(kind)), tiffinfo={262: 0})
    assert np.abs(load(tmp_path).train_images[0, ..., 0] - 255 * (1 - ramp)).max() <= 1.5


def test_copies_stay_on_one_side_of_the_split(tmp_path):
    for file in list(fill(tmp_path, a=20, b=20).glob("*/*")):
        with Image.open(file) as picture:
            picture.convert("RGB").save(file.with_name(f"{file.stem} - Copy.bmp"))
    images = load(tmp_path)
    assert (len(images.train_labels), np.bincount(images.held_labels).tolist()) == (64, [8, 8])
    assert np.array_equal(every(images)[:, 0, 0, 0] // 100, np.concatenate([images.train_labels, images.held_labels]))
    for part in (images, images.with_validation(5)):
        assert not set(levels(part.train_images)) & set(levels(part.held_images))


def test_a_copy_of_a_test_picture_is_not_trained_on(tmp_path, caplog):
    fill(tmp_path / "train", a=3, b=3)
    save(tmp_path / "test/a/other name.png", Image.new("L", (8, 8), 101))
    images = load(tmp_path)
    assert (levels(images.train_images), levels(images.held_images)) == ([0, 1, 2, 100, 102], [101])
    assert f"copies of held-out pictures: {tmp_path / 'train/b/1.png'}" in caplog.text
    assert "2 classes (training + test): a 3 + 1, b 2 + 0" in caplog.text


def test_classes_may_have_subfolders(tmp_path):
    for side, name in enumerate(("a/images", "b/images", "trains/steam", "trains/diesel"), 8):
        fill(tmp_path / name, side, **{".": 2})
    assert load(tmp_path).classes == ("a", "b", "trains")
    fill(tmp_path / "b", 20, steam=2)
    assert load(tmp_path, held_out="share").classes == ("a", "b", "trains")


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
        ("trainset", "testset", "test"),
        ("TrainImages", "TestImages", "test"),
        ("trainingdata", "valdata", "validation"),
        ("seg_train/seg_train", "seg_test/seg_test", "test"),
    ],
)
def test_split_folders_are_followed(tmp_path, train, held, held_out):
    fill(tmp_path / train, a=3, b=3, c=2)
    fill(tmp_path / held, 9, a=0, b=2)
    images = load(tmp_path)
    assert (images.classes, images.held_out, len(images.train_labels)) == (("a", "b", "c"), held_out, 8)
    assert images.held_labels.tolist() == [1, 1]


def test_test_is_held_out_before_validation_if_it_has_labels(tmp_path, caplog):
    for name, count in (("train", 5), ("val", 2), ("test", 3)):
        fill(tmp_path / name, 8 + count, a=count, b=count)
    assert len(load(tmp_path).held_labels) == 6
    assert f"not using {tmp_path / 'val'}" in caplog.text
    assert len(load(tmp_path, held_out="validation").held_labels) == 4
    shutil.rmtree(tmp_path / "test")
    save(tmp_path / "test/unlabelled.png")
    assert load(tmp_path).held_out == "validation"
    with pytest.raises(InputError, match="no test folder"):
        load(tmp_path, held_out="test")


def test_a_held_out_class_may_be_spelled_in_another_case(tmp_path):
    fill(tmp_path / "train", Cat=2, Dog=2)
    fill(tmp_path / "test", 9, cat=1, DOG=2)
    assert sorted(load(tmp_path).held_labels) == [0, 1, 1]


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
        (["trainset/1.png", "trainset/2.png", "testset/1.png"], "no train/ with class folders"),
        (["lernen/a/1.png", "lernen/b/1.png", "prüfen/A/1.png", "prüfen/B/1.png"], "same subfolders: a, b"),
        (["trainset/a/1.png", "trainset/b/1.png", "holdout/b/1.png"], "same subfolders: b"),
        (["1/images/a/1.png", "1/images/b/1.png", "2/a/1.png", "2/b/1.png", "2/cover.png"], "same subfolders"),
        (["a/train/1.png", "a/test/1.png", "b/train/1.png", "b/test/1.png"], "a holds splits"),
        (["data/train/a/1.png", "data/train/b/1.png", "data/val/a/1.png", "docs/1.png"], "data holds splits"),
        (["trains/steam/1.png", "trains/diesel/1.png", "devices/tv/1.png", "devices/fan/1.png"], "held_out=share"),
        (["train/day/1.png", "train/night/1.png", "test_tube/1.png", "bus/1.png"], "can't tell whether"),
    ],
)
def test_a_layout_that_makes_no_sense_is_refused(tmp_path, files, message):
    for level, name in enumerate(files):
        save(tmp_path / name, Image.new("L", (8, 8), level))
    with pytest.raises(InputError, match=message):
        load(tmp_path)


def test_a_set_too_large_for_memory_is_refused_before_decoding(tmp_path, monkeypatch):
    fill(tmp_path, a=5, b=5)
    monkeypatch.setattr(memory, "available_bytes", lambda: 10_000)
    assert load(tmp_path, size=28).side == 28
    monkeypatch.delattr(reading, "_decoded")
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
    monkeypatch.setattr(reading, "_PIXELS_PER_WORKER", 50_000)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    assert load(tmp_path, size=12).digest == alone.digest
    assert torch.equal(state, torch.get_rng_state())
    for number in range(30):
        (tmp_path / f"a/{number}.png").write_bytes(b"")
    with pytest.raises(InputError, match="and perhaps more"):
        load(tmp_path)


@pytest.mark.slow
def test_a_folder_is_decoded_inside_a_joblib_worker(tmp_path):
    def digest(root):
        from mirrorlab.deep.datasets.folder import reading

        torch.set_num_threads(2)
        reading._PIXELS_PER_WORKER = 50_000
        return load_images(DataSettings("folder", root)).digest

    alone = load(fill(tmp_path, a=30, b=30))
    assert joblib.Parallel(2)([joblib.delayed(digest)(str(tmp_path))]) == [alone.digest]


@pytest.mark.parametrize("size", [(640, 427), (100, 333), (20, 30)])
def test_resizing_agrees_with_pillow(tmp_path, size):
    photo = Image.fromarray(load_sample_image("china.jpg")).resize(size)
    expected = np.asarray(photo.resize((48, 48), Image.Resampling.BILINEAR), int)
    assert np.abs(decode(save(tmp_path / "a.png", photo), 48, crop=False)[0] - expected).mean() < 2
