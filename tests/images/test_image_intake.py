import struct
import tracemalloc
import zlib

import numpy as np
import pandas as pd
import pytest
import torch
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageCms

from skecog.images import list_images, load_images, match_images, read_images

RNG = np.random.default_rng(0)
RGB = RNG.integers(0, 256, (6, 9, 3), dtype=np.uint8)


def saved(tmp_path, image, name="a.png", **options):
    image.save(tmp_path / name, **options)
    return load_images([tmp_path / name])[0]


def test_grey_palette_and_cmyk_are_what_a_viewer_shows(tmp_path):
    assert np.allclose(saved(tmp_path, Image.fromarray(RGB[..., 0])), RGB[..., 0] / 255)
    palette = Image.new("P", (2, 2), 1)
    palette.putpalette([0, 0, 0, 255, 51, 0])
    assert np.allclose(saved(tmp_path, palette), [1, 0.2, 0])
    cyan = Image.new("CMYK", (8, 8), (255, 0, 0, 0))
    assert np.allclose(saved(tmp_path, cyan, "a.jpg"), [0, 1, 1], atol=0.02)


@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.pgm"])
def test_sixteen_bits_are_scaled_and_not_clipped(tmp_path, name):
    deep = np.array([[0, 300], [32768, 65535]], np.uint16)
    assert np.allclose(saved(tmp_path, Image.fromarray(deep), name), deep / 65535)


def test_transparency_lies_over_mid_grey(tmp_path):
    rgba = np.array([[[255, 0, 0, 0], [255, 0, 0, 255], [255, 0, 0, 51]]], np.uint8)
    expected = [[[0.5, 0.5, 0.5], [1, 0, 0], [0.6, 0.4, 0.4]]]
    assert np.allclose(saved(tmp_path, Image.fromarray(rgba)), expected)
    assert np.allclose(load_images(rgba[None])[0], expected)
    assert np.allclose(saved(tmp_path, Image.new("LA", (2, 2), (255, 0))), 0.5)
    assert np.allclose(saved(tmp_path, Image.new("P", (2, 2), 0), transparency=0), 0.5)
    assert np.allclose(saved(tmp_path, Image.new("I;16", (2, 2), 9), transparency=9), 0.5)


def test_exif_rotation_is_applied_and_the_users_image_is_not(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    upright = np.rot90(RGB, -1) / 255
    assert np.allclose(saved(tmp_path, Image.fromarray(RGB), exif=exif), upright)
    with Image.open(tmp_path / "a.png") as image:
        assert np.allclose(load_images([image])[0], upright)
        assert np.array_equal(image, RGB)


def test_colour_profiles_are_applied_unless_broken(tmp_path):
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = srgb.replace(b"rXYZ", b"????").replace(b"bXYZ", b"rXYZ").replace(b"????", b"bXYZ")
    red = Image.new("RGB", (2, 2), "red")
    assert np.allclose(saved(tmp_path, red, icc_profile=swapped), [0, 0, 1], atol=0.03)
    assert np.allclose(saved(tmp_path, red, icc_profile=b"nonsense"), [1, 0, 0])


def test_mixed_sizes_need_a_size_and_resize_as_torch_does():
    images = [Image.fromarray(RGB), np.zeros((20, 20))]
    with pytest.raises(ValueError, match="differ in size.*image_size"):
        load_images(images)
    pixels = torch.tensor(RGB / 255).permute(2, 0, 1)[None]
    for size in [(4, 5), (13, 20)]:
        expected = torch.nn.functional.interpolate(pixels, size, mode="bilinear", antialias=True)
        assert np.allclose(load_images(images, size)[0], expected[0].permute(1, 2, 0), atol=1e-5)


@given(*[st.integers(5, 90)] * 2, *[st.integers(1, 60)] * 2)
def test_resizing_matches_pillow_and_keeps_a_uniform_image(height, width, rows, columns):
    image = np.random.default_rng(height).uniform(size=(height, width)).astype(np.float32)
    expected = Image.fromarray(image).resize((columns, rows), Image.Resampling.BILINEAR)
    resized, uniform = load_images(np.stack([image, np.full_like(image, 0.3)]), (rows, columns))
    assert np.allclose(resized, expected, rtol=0, atol=1e-6)
    assert (uniform == np.float32(0.3)).all()


@given(st.lists(st.integers(0, 4), min_size=1, max_size=12))
def test_distinct_arrays_come_in_order_of_first_appearance(shades):
    images = np.zeros((len(shades), 5, 5), np.uint8)
    images[:, -1, -1] = shades
    for form in (images, list(images), np.asfortranarray(images)):
        distinct, index = read_images(form).distinct()
        assert index.tolist() == pd.factorize(np.array(shades))[0].tolist()
        assert np.array_equal(np.array(distinct.as_given())[index].reshape(images.shape), images)


def test_one_unloaded_image_can_be_listed_many_times(tmp_path):
    pixels = RNG.integers(0, 256, (300, 300, 3), dtype=np.uint8)
    Image.fromarray(pixels).save(tmp_path / "a.png")
    with Image.open(tmp_path / "a.png") as image:
        assert np.allclose(load_images([image] * 8), pixels / 255)


@given(st.integers(1, 3), st.integers(5, 9), st.integers(5, 9))
def test_every_form_of_the_same_images_reads_the_same(n, height, width):
    raw = np.random.default_rng(n).integers(0, 256, (n, height, width, 3), dtype=np.uint8)
    raw.flags.writeable = False
    forms = [
        (raw.astype(np.int64), {}),
        (raw.astype(np.uint16) * 257, {}),
        (raw / 255, {}),
        (raw / 1.0, {"value_range": (0, 255)}),
        (raw / 127.5 - 1, {"value_range": (-1, 1)}),
        (raw.transpose(0, 3, 1, 2), {}),
        (raw.reshape(n, -1), {"image_shape": (height, -1, 3)}),
        ([Image.fromarray(image) for image in raw], {}),
        (list(raw), {}),
    ]
    for images, settings in forms:
        assert np.allclose(load_images(images, **settings), raw / 255, atol=1e-6)
        assert np.array_equal(read_images(images, **settings).as_given(), images)


@pytest.mark.parametrize(
    ("images", "settings", "message"),
    [
        (RGB[None] / 1.0, {}, r"value_range=\(0, 255\)"),
        (np.full((2, 5, 5), np.nan), {}, "NaN"),
        (np.eye(5, dtype=int)[None], {}, "bool or float"),
        (RGB, {}, "one colour image"),
        (Image.fromarray(RGB), {}, r"\[image\]"),
        (np.zeros((2, 25)), {}, "image_shape"),
        (np.zeros((2, 25)), {"image_shape": (4, -1)}, "n_features=25"),
        (np.zeros((2, 7, 7, 7)), {}, "1 to 4 channels"),
        (np.zeros((2, 5, 5)), {"value_range": (1, 0)}, "value_range"),
        (["no/such.png"], {}, "no/such.png"),
        (xr.DataArray(["cat", "dog"]), {}, "'cat', which is not a file.*match_images"),
        (xr.DataArray([3, 4]), {}, "match_images"),
        ([RGB, None], {}, "Image 1"),
        (np.broadcast_to(np.uint8(0), (1, 9000, 9000)), {}, "64,000,000 pixels"),
    ],
)
def test_bad_images_are_refused(images, settings, message):
    with pytest.raises(ValueError, match=message):
        read_images(images, **settings)


@pytest.mark.parametrize("name", ["cut.png", "cut.jpg"])
def test_a_truncated_file_is_named(tmp_path, name):
    path = tmp_path / name
    Image.fromarray(RNG.integers(0, 256, (64, 64, 3), dtype=np.uint8)).save(path)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    with pytest.raises(ValueError, match=f"{name} cannot be read"):
        load_images([path])
    with pytest.raises(ValueError, match=name):
        read_images([path]).verify([0])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("side", [8500, 10_000, 60_000])
def test_an_oversized_file_is_refused_from_its_header(tmp_path, side):
    path = tmp_path / "huge.png"
    Image.new("L", (1, 1)).save(path)
    content = bytearray(path.read_bytes())
    content[16:24] = struct.pack(">II", side, side)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    path.write_bytes(content)
    with pytest.raises(ValueError, match="huge.png.*64,000,000 pixels"):
        load_images([path])


def make_files(folder, *names):
    for shade, name in enumerate(names):
        (folder / name).parent.mkdir(exist_ok=True)
        Image.new("L", (5, 5), shade).save(folder / name, "PNG")


def test_a_folder_is_in_natural_order_and_a_list_in_its_own(tmp_path):
    make_files(tmp_path, "img10.PNG", "img2.png", "IMG3.png", ".DS_Store", "Thumbs.db", "._a.png")
    paths, names = list_images(tmp_path)
    assert names == ["img2.png", "IMG3.png", "img10.PNG"]
    assert (load_images(tmp_path)[:, 0, 0] * 255).round().tolist() == [1, 2, 0]
    backwards = pd.Series(map(str, paths[::-1]), index=[5, 6, 7])
    assert (load_images(backwards)[:, 0, 0] * 255).round().tolist() == [0, 2, 1]


def test_repeats_are_told_by_content(tmp_path):
    make_files(tmp_path, "a.png", "b.png")
    (tmp_path / "c.png").write_bytes((tmp_path / "a.png").read_bytes())
    assert read_images(tmp_path).distinct()[1].tolist() == [0, 1, 0]


def test_stimulus_names_find_their_files(tmp_path):
    make_files(
        tmp_path, "Cat.PNG", "007.png", "v1.2.png", "dogs/rex.jpg", "dogs/1.png", "cows/1.png"
    )
    wanted = {
        "cat": "Cat.PNG",
        " Cat.PNG": "Cat.PNG",
        7.0: "007.png",
        "v1.2": "v1.2.png",
        "rex": "dogs/rex.jpg",
        "dogs\\1.png": "dogs/1.png",
        f"C:/old/{tmp_path.name}/cows/1": "cows/1.png",
    }
    assert match_images(list(wanted), tmp_path).tolist() == [
        tmp_path / name for name in wanted.values()
    ]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("bird", "matches 1 of 2 stimuli: 'bird'"),
        ("cats/rex.jpg", "cats/rex.jpg"),
        ("twin", "'twin' is ambiguous.*twin.jpg.*twin.png"),
        (np.nan, "Stimulus 1 has no name"),
    ],
)
def test_a_missing_or_ambiguous_stimulus_is_named(tmp_path, name, message):
    make_files(tmp_path, "dogs/rex.jpg", "twin.png", "twin.jpg")
    with pytest.raises(ValueError, match=message):
        match_images(["rex", name], tmp_path)


@pytest.mark.parametrize("step", [1, 2])
def test_finding_repeats_does_not_copy_the_images(step):
    images = RNG.integers(0, 256, (50, 3, 64, 64), dtype=np.uint8)[np.arange(200) % 50][::step]
    tracemalloc.start()
    index = read_images(images).distinct()[1]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < images.nbytes / 4
    assert np.array_equal(index, np.arange(200 // step) % (50 // step))
