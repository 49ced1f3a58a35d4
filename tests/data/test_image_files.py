"""Image files of every kind, against TensorFlow's decoder."""

import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from optbench.common.errors import InputError
from optbench.data.images.image_files import decode_image

RANDOM = np.random.default_rng(0)
# A colour type's number in the PNG standard, its channels and its bit depths.
KINDS = {
    "grey": (0, 1, (1, 2, 4, 8, 16)),
    "colour": (2, 3, (8, 16)),
    "palette": (3, 1, (1, 4, 8)),
    "grey_alpha": (4, 2, (8, 16)),
    "colour_alpha": (6, 4, (8, 16)),
}
PNGS = [
    (kind, bits, transparent)
    for kind, (number, _, depths) in KINDS.items()
    for bits in depths
    for transparent in (False, True)[: 1 + (number < 4)]
]


def png(kind, bits, transparent):
    """Written here, because Pillow cannot write most of them."""
    number, channels, _ = KINDS[kind]
    values = RANDOM.integers(2**bits, size=(8, 8, channels)).astype(">u2")
    rows = np.packbits(np.unpackbits(values[..., None].view("u1"), -1)[..., -bits:]).reshape(8, -1)
    chunks = {b"IHDR": struct.pack(">IIBBBBB", 8, 8, bits, number, 0, 0, 0)}
    if kind == "palette":
        chunks[b"PLTE"] = RANDOM.bytes(3 * 2**bits)
    if transparent:
        chunks[b"tRNS"] = RANDOM.bytes(2**bits) if kind == "palette" else values[0, 0].tobytes()
    chunks |= {b"IDAT": zlib.compress(np.pad(rows, ((0, 0), (1, 0))).tobytes()), b"IEND": b""}
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(data)) + name + data + struct.pack(">I", zlib.crc32(name + data))
        for name, data in chunks.items()
    )


def saved(mode, format):
    picture = Image.fromarray(RANDOM.integers(256, size=(4, 4, 3), dtype="u1")).resize((16, 16))
    picture.convert(mode).save(file := io.BytesIO(), format)
    return file.getvalue()


@pytest.fixture(scope="module")
def reference():
    tf = pytest.importorskip("tensorflow", reason="the reference needs the `tfds` extra")
    return lambda file, channels: tf.image.decode_image(file, channels).numpy().astype(int)


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize(("kind", "bits", "transparent"), PNGS)
def test_a_png_equals_tensorflows(reference, kind, bits, transparent):
    file = png(kind, bits, transparent)
    np.testing.assert_array_equal(decode_image(file, 3, ""), reference(file, 3))
    # TensorFlow rounds down when it makes grey of colour.
    np.testing.assert_allclose(
        decode_image(file, 1, ""), reference(file, 1), atol="grey" not in kind
    )
    if bits in (2, 4, 16) and transparent and kind != "palette":
        with pytest.raises(InputError, match="8 bits"):
            decode_image(file, 4, "")
        return
    expected = reference(file, 4)
    if bits < 8 and not transparent:
        expected[..., 3] = 255  # TensorFlow's opaque alpha is 2^bits - 1 here
    np.testing.assert_array_equal(decode_image(file, 4, ""), expected)


@pytest.mark.parametrize(
    ("mode", "channels"), [("L", 1), ("L", 3), ("RGB", 1), ("RGB", 3), ("CMYK", 3)]
)
def test_a_jpeg_is_near_tensorflows(reference, mode, channels):
    file = saved(mode, "JPEG")
    # TensorFlow uses a faster and less exact inverse transform.
    np.testing.assert_allclose(decode_image(file, channels, ""), reference(file, channels), atol=6)


@pytest.mark.parametrize("mode", ["1", "L", "LA", "P", "RGB", "RGBA"])
def test_undeclared_channels_are_the_files(reference, mode):
    file = saved(mode, "PNG")
    np.testing.assert_array_equal(decode_image(file, None, ""), reference(file, None))


@pytest.mark.parametrize("format", ["PNG", "JPEG"])
@pytest.mark.parametrize(("mode", "channels"), [("L", 1), ("L", 3), ("RGB", 3)])
def test_ordinary_files_keep_the_pixels_that_stored_runs_were_named_by(format, mode, channels):
    file = saved(mode, format)
    pixels = np.broadcast_to(np.atleast_3d(Image.open(io.BytesIO(file))), (16, 16, channels))
    np.testing.assert_array_equal(decode_image(file, channels, ""), pixels, strict=True)
