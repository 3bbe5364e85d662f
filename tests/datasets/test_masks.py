import numpy as np
import pytest
from PIL import ExifTags, Image

from tests.support import spotted, write_npz
from whyserve.core.errors import DataError
from whyserve.datasets.reading import DatasetLocation, read_dataset
from whyserve.datasets.stack import ImageStack
from whyserve.images.preprocessing import Preprocessing
from whyserve.images.preprocessing.pictures import Crop

DATA = spotted(6)


def read(path, size=48, **options):
    return read_dataset(DatasetLocation(path), ImageStack(Preprocessing.for_pictures(size, 1, **options)))


def palette(mask):
    image = Image.fromarray(mask.astype(np.uint8))
    image.putpalette([0, 0, 0, 0, 0, 128])
    return image


SAVED_AS = {
    "white": (lambda mask: Image.fromarray(mask * np.uint8(255)), "png"),
    "one bit": (Image.fromarray, "png"),
    "labels": (lambda mask: Image.fromarray(mask * np.uint8(2)), "png"),
    "16 bits": (lambda mask: Image.fromarray(mask.astype(np.uint16)), "tif"),
    "palette": (palette, "png"),
    "transparent": (
        lambda mask: Image.fromarray(np.dstack([np.full((48, 48, 3), 255), mask * 255]).astype("u1")),
        "png",
    ),
    "lossy": (lambda mask: Image.fromarray(mask * np.uint8(255)), "jpg"),
}


def write_files(root, image_name, mask_name, kind="white"):
    convert, suffix = SAVED_AS[kind]
    for row, ((image,), mask) in enumerate(zip(DATA.images, DATA.masks, strict=True)):
        paths = [root / each.format(row=row, label=DATA.labels[row], suffix=suffix) for each in (image_name, mask_name)]
        for path in paths:
            path.parent.mkdir(exist_ok=True)
        Image.fromarray(image).save(paths[0])
        if mask.any():
            convert(mask).save(paths[1], quality=95)
    return root


@pytest.mark.parametrize("kind", SAVED_AS)
def test_a_mask_beside_its_image_is_read_however_it_is_saved_and_is_no_image_itself(tmp_path, kind):
    data = read(write_files(tmp_path, "{label}/{row}.png", "{label}/{row}_mask.{suffix}", kind))
    np.testing.assert_array_equal(data.masks, DATA.masks)
    assert f"4 images have a mask, which covers {DATA.masks[2:].mean():.1%} on average." in data.notes


@pytest.mark.parametrize("header", ["Mask path,image,label", "note,image,label"])
def test_a_table_finds_masks_by_its_column_or_else_by_their_names(tmp_path, header):
    name = "truth/{row}_Segmentation.png" if "note" in header else "truth/outline{row}.png"
    write_files(tmp_path, "scans/{row}.png", name)
    cells = [name.format(row=row) * ("Mask" in header and row > 1) for row in range(6)]
    (tmp_path / "labels.csv").write_text("\n".join([header, *(f"{cells[at]},{at}.png,{at % 2}" for at in range(6))]))
    data = read(tmp_path)
    np.testing.assert_array_equal(data.masks, DATA.masks)
    assert not data.metadata
    assert not any("no row" in note for note in data.notes)


def test_a_column_that_only_says_whether_there_is_a_mask_stays_metadata(tmp_path):
    write_files(tmp_path, "scans/{row}.png", "scans/other{row}.png")
    (tmp_path / "labels.csv").write_text(
        "\n".join(["image,label,mask", *(f"{at}.png,a{at % 2},{at % 2}" for at in range(6))])
    )
    assert (read(tmp_path).masks, list(read(tmp_path).metadata)) == (None, ["mask"])


def test_several_masks_of_one_image_are_joined_and_a_wrong_one_is_listed(tmp_path):
    write_files(tmp_path, "{label}/{row}.png", "{label}/{row}_mask.png")
    Image.fromarray(DATA.masks[3]).save(tmp_path / "1/2_mask_1.png")
    np.testing.assert_array_equal(read(tmp_path).masks[2], DATA.masks[2] | DATA.masks[3])
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 3
    Image.fromarray(DATA.masks[3, :40]).save(tmp_path / "1/3_mask.png")
    Image.fromarray(DATA.masks[4]).save(tmp_path / "2/4_mask.png", exif=exif)
    (tmp_path / "2/5_mask.png").write_text("no image")
    with pytest.raises(
        DataError, match=r"(?s)3.png: Its mask is 48 x 40.*4.png: .*orientation.*5.png: Its mask 5_mask"
    ):
        read(tmp_path)


@pytest.mark.parametrize("masks", [DATA.masks, DATA.masks[..., None] * 255, np.asfortranarray(DATA.masks.astype("f4"))])
def test_an_archives_masks_go_through_the_images_own_crop(tmp_path, masks):
    path = write_npz(DATA, tmp_path / "data.npz", masks=masks)
    np.testing.assert_array_equal(read(path).masks, DATA.masks)
    np.testing.assert_array_equal(read(path, 36, crop=Crop(fraction=0.75)).masks, DATA.masks[:, 6:42, 6:42])
    assert read(path, 4).masks.any((1, 2)).tolist() == (DATA.labels > 0).tolist()
    with pytest.raises(DataError, match="one mask for each image"):
        read(write_npz(DATA, path, masks=masks[:5]))
