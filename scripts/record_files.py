"""Records picture files, NumPy's files and archives as other programs write them, for the tests and as fuzzing seeds.

    pip install pillow numpy tifffile
    python scripts/record_files.py

A picture's name starts with what it shows: `rgb`, `grey` or `clear`, as `scene` gives them. Arrays count up from 0.
"""

import io
import struct
import tarfile
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from PIL import Image

SEEDS = Path(__file__).resolve().parent.parent / "tests/fuzz/seeds"
PICTURES, ARRAYS, ARCHIVES = SEEDS / "picture", SEEDS / "npy", SEEDS / "archive"
HEIGHT, WIDTH = 5, 18


def scene() -> tuple[Any, Any, Any]:
    """In colour, in grey, and in colour with every third column transparent."""
    y, x, channel = np.indices((HEIGHT, WIDTH, 3))
    rgb = (40 * y + 3 * x + 20 * channel).astype(np.uint8)
    return rgb, rgb[..., 0], np.dstack([rgb, np.where(x[..., 0] % 3, 255, 0).astype(np.uint8)])


def record_with_pillow() -> None:
    rgb, grey, clear = map(Image.fromarray, scene())
    for ending in ("bmp", "gif", "tga", "pnm", "png"):
        rgb.save(PICTURES / f"rgb.{ending}")
    grey.save(PICTURES / "grey.pnm")
    rgb.quantize().save(PICTURES / "rgb_palette.tga", compression="tga_rle")
    rgb.quantize().save(PICTURES / "rgb_palette.tif", compression="tiff_lzw")
    rgb.convert("CMYK").save(PICTURES / "rgb_inks.tif")
    clear.save(PICTURES / "clear.tga", compression="tga_rle", orientation=1)
    clear.save(PICTURES / "clear.tif", compression="packbits")
    rgb.transpose(Image.Transpose.ROTATE_90).save(PICTURES / "rgb_turned.tif", tiffinfo={274: 6})
    rgb.save(PICTURES / "rgb.jpg", quality=100, subsampling=0)
    rgb.save(PICTURES / "rgb_progressive.jpg", quality=100, subsampling=0, progressive=True)
    rgb.save(PICTURES / "rgb_frames.gif", save_all=True, append_images=[grey])
    Image.fromarray(scene()[1].astype(np.uint16) * 16).save(PICTURES / "grey_12_bits.png")


def record_others() -> None:
    rgb, grey, _ = scene()
    tifffile.imwrite(PICTURES / "rgb_tiles.tif", rgb, tile=(16, 16), compression="zlib")
    tifffile.imwrite(PICTURES / "rgb_planes.tif", rgb.transpose(2, 0, 1), photometric="rgb", planarconfig="separate")
    tifffile.imwrite(PICTURES / "rgb_deep.tif", rgb.astype(np.uint16) * 257, byteorder=">", rowsperstrip=2)
    tifffile.imwrite(PICTURES / "grey_floats.tif", (grey / 255).astype(np.float32))
    tifffile.imwrite(PICTURES / "grey_negative.tif", 255 - grey, photometric="miniswhite")
    tifffile.imwrite(PICTURES / "grey_12_bits.tif", grey.astype(np.uint16) * 16)
    tifffile.imwrite(PICTURES / "grey_pages.tif", np.stack([grey, 255 - grey]), photometric="minisblack")
    header = f"P6\n# a comment\n{WIDTH} {HEIGHT}\n1020\n".encode()
    (PICTURES / "rgb_10_bits.pnm").write_bytes(header + (rgb.astype(np.uint16) * 4).astype(">u2").tobytes())
    # As GIMP writes it: the header of 56 bytes, with masks.
    words = (rgb.astype(np.uint32) << np.array([24, 16, 8], np.uint32)).sum(2, dtype=np.uint32)[::-1].tobytes()
    info = struct.pack("<IiiHH6I4I", 56, WIDTH, HEIGHT, 1, 32, 3, *[0] * 5, 255 << 24, 255 << 16, 255 << 8, 0)
    (PICTURES / "rgb_masks.bmp").write_bytes(b"BM" + struct.pack("<III", 70 + len(words), 0, 70) + info + words)


def record_arrays() -> None:
    images, labels = np.arange(24, dtype=np.uint8).reshape(2, 3, 2, 2), np.arange(2)
    np.save(ARRAYS / "plain.npy", images)
    np.save(ARRAYS / "column_major.npy", np.asfortranarray(images))
    np.savez(ARRAYS / "named.npz", images=images, labels=labels.astype(">i4"), files=np.array(["a.png", "b.png"]))
    np.savez_compressed(ARRAYS / "unnamed.npz", images, labels)
    np.savez(ARRAYS / "keras.npz", x_train=images, y_train=labels, x_test=images[1:], y_test=labels[1:])


def record_archives() -> None:
    picture = io.BytesIO()
    Image.new("L", (1, 1)).save(picture, "GIF")
    with zipfile.ZipFile(ARCHIVES / "folders.zip", "w") as archive:
        for name in ("set\\train\\cat\\1.gif", "set/dev/cat/1_mask.gif", "set/00/1", "set/a.txt"):
            archive.writestr(zipfile.ZipInfo(name), picture.getvalue())
    for ending, mode in (("tar", "w"), ("tar.gz", "w:gz")):
        stream = io.BytesIO()
        with tarfile.open(fileobj=stream, mode=mode) as shard:  # type: ignore[call-overload]
            for name, contents in (("./a/1.gif", picture.getvalue()), ("./a/1.cls", b"7\n")):
                member = tarfile.TarInfo(name)
                member.size = len(contents)
                shard.addfile(member, io.BytesIO(contents))
        (ARCHIVES / f"shard.{ending}").write_bytes(stream.getvalue()[:3072])


if __name__ == "__main__":
    for folder in (PICTURES, ARRAYS, ARCHIVES):
        folder.mkdir(parents=True, exist_ok=True)
    record_with_pillow()
    record_others()
    record_arrays()
    record_archives()
