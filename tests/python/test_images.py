"""Folders of photos as samples, against Pillow."""

import numpy as np
import pytest
from harness import make_model
from PIL import Image, ImageOps

PIXELS = np.random.default_rng(0).integers(0, 256, (30, 40, 3), np.uint8)


def fed(work, port, *words):
    """What a model with this input is given."""
    work.put(make_model(f"g ({port} x) => ({port} y) {{ y = Identity(x) }}"), [])
    return [outputs["y"] for outputs in work.outputs(*words)]


@pytest.fixture
def photo(work):
    (work / "samples").mkdir()
    (work / "samples" / "notes.txt").write_text("not an image")
    Image.fromarray(PIXELS).save(work / "samples" / "a b.PNG")
    return work


def pillow(height, width):
    planes = [
        Image.fromarray(PIXELS[..., c].astype(np.float32)).resize((width, height), Image.BILINEAR) for c in range(3)
    ]
    return np.stack(planes, -1)


@pytest.mark.parametrize("size", [(12, 17), (21, 28), (45, 64), (1, 1)])
def test_the_size_and_layout_come_from_the_model(photo, size):
    mean, std = np.array([0.4, 0.5, 0.6]), np.array([0.2, 0.25, 0.3])
    [actual] = fed(photo, f"float[N,3,{size[0]},{size[1]}]", "--mean", "0.4,0.5,0.6", "--std", 0.2, 0.25, 0.3, "--bgr")
    expected = (pillow(*size)[..., ::-1] / 255 - mean) / std
    np.testing.assert_allclose(actual, expected.transpose(2, 0, 1)[None], atol=1e-5)


def test_open_sides_are_the_images_own_or_those_of_shapes(photo):
    np.testing.assert_array_equal(fed(photo, "uint8[1,H,W,3]")[0][0], PIXELS)
    [actual] = fed(photo, "float[H,W,3]", "--shapes", "x:10x20x3", "--mean", 127.5, "--std", 127.5)
    np.testing.assert_allclose(actual, pillow(10, 20) / 127.5 - 1, atol=1e-5)


def test_crop_and_letterbox_keep_the_proportions(photo):
    np.testing.assert_array_equal(fed(photo, "uint8[1,30,30,3]", "--resize", "crop")[0][0], PIXELS[:, 5:35])
    boxed = np.pad(PIXELS, ((5, 5), (0, 0), (0, 0)), constant_values=114)
    np.testing.assert_array_equal(fed(photo, "uint8[2,40,40,3]", "--resize", "letterbox")[0], [boxed, boxed])


@pytest.mark.parametrize("orientation", range(1, 9))
def test_jpeg_is_turned_as_its_exif_says(work, orientation):
    (work / "samples").mkdir()
    exif = Image.Exif()
    exif[0x112] = orientation
    Image.fromarray(PIXELS).save(work / "samples/a.jpg", exif=exif, quality=100, subsampling=0)
    expected = ImageOps.exif_transpose(Image.open(work / "samples/a.jpg"))
    np.testing.assert_allclose(fed(work, "float[1,H,W,3]", "--white", 255)[0][0], np.asarray(expected), atol=3)


def test_grey_sixteen_bit_and_transparent_images(work):
    (work / "samples").mkdir()
    deep = PIXELS[..., 0].astype(np.uint16) * 251
    Image.fromarray(deep).save(work / "samples/a.png")
    Image.fromarray(np.dstack([PIXELS, PIXELS[..., :1]])).save(work / "samples/b.png")
    grey, coloured = fed(work, "float[1,H,W,3]")
    np.testing.assert_allclose(grey[0], np.dstack([deep / 65535] * 3), atol=1e-6)
    np.testing.assert_allclose(coloured[0], PIXELS / 255, atol=1e-6)


@pytest.mark.parametrize(
    ("port", "words", "message"),
    [
        ("float[1,8]", [], "shows no axis"),
        ("float[1,3,1,70000]", [], "to 70000 by 1 is beyond the limit"),
        ("float[1,3,8,8]", ["--mean", "1,2"], "--mean has 2 values"),
        ("float[1,3,8,8]", ["--std", "0"], "numbers above 0"),
        ("float[1,3,8,8]", [], "'samples/cut.jpg' is not a whole JPEG"),
    ],
)
def test_refusals(photo, port, words, message):
    (photo / "samples/cut.jpg").write_bytes(b"\xff\xd8\xff")
    photo.put(make_model(f"g ({port} x) => ({port} y) {{ y = Identity(x) }}"), [])
    assert message in photo.refusal("run", *words)
