import gzip
import zipfile

import nibabel
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from scipy.spatial.transform import Rotation

from tests.decoding import decode, shown
from tests.files import dicom, instance, item, series, tiff, zipped
from tests.support import encode
from whyserve.core.errors import BadOptionError, MalformedInputError, NotAnImageError, TooLargeError
from whyserve.images.preprocessing import Preprocessing
from whyserve.images.readers.base import ReadOptions
from whyserve.images.volumes.volume import Volume
from whyserve.render.figures.pictures import to_upright
from whyserve.render.original import Original

FRAMES = np.random.default_rng(0).integers(0, 256, (12, 6, 8), dtype=np.uint8)
SLICES = [dicom(each) for each in series(FRAMES)]
REPORT = instance(FRAMES[0], SOPClassUID="1.2.840.10008.5.1.4.1.1.88.33")
del REPORT.Rows, REPORT.PixelData


def read(files, **limits):
    volume = Volume(files, ReadOptions(**limits))
    found = {index: shown(frame) for index, frame in volume.read()}
    return np.stack([found[index].image for index in volume.frames]), [each.code for each in volume.warnings]


def enhanced(frames, depths):
    return instance(
        frames,
        SharedFunctionalGroupsSequence=[
            item(PlaneOrientationSequence=[item(ImageOrientationPatient=[1, 0, 0, 0, 1, 0])])
        ],
        PerFrameFunctionalGroupsSequence=[
            item(PlanePositionSequence=[item(ImagePositionPatient=[0, 0, int(z)])]) for z in depths
        ],
    )


@given(st.integers(0, 999), st.permutations(range(12)))
@settings(max_examples=8)
def test_slices_go_by_their_place_in_any_plane_with_a_tilt_and_uneven_gaps(seed, order):
    rng, slices = np.random.default_rng(seed), series(FRAMES)
    across, down, _ = Rotation.random(rng=rng).as_matrix()
    for each, depth in zip(slices, np.cumsum(rng.uniform(0.1, 5, 12)), strict=True):
        each.ImageOrientationPatient = np.round([*across, *down], 6).tolist()
        each.ImagePositionPatient = np.round(depth * (np.cross(across, down) - 2 * down), 4).tolist()
    np.testing.assert_array_equal(read([dicom(slices[at]) for at in order])[0], FRAMES)


def test_every_container_gives_the_same_frames(tmp_path):
    shuffled = np.random.default_rng(0).permutation(12)
    for at in shuffled:
        (tmp_path / f"{11 - at}.dcm").write_bytes(SLICES[at])
    unplaced = [dicom(instance(FRAMES[at], InstanceNumber=int(at))) for at in shuffled]
    pages = encode(FRAMES[0], "TIFF", save_all=True, append_images=[*map(Image.fromarray, FRAMES[1:])])
    multi_frame = dicom(FRAMES), dicom(enhanced(FRAMES[shuffled], shuffled)), dicom(enhanced(FRAMES, [0] * 12))
    for files in (tmp_path, zipped(SLICES[::-1]), unplaced, pages, zipped([pages]), *multi_frame):
        found, warnings = read(files)
        np.testing.assert_array_equal(found, FRAMES)
        assert warnings == []


def test_an_index_picks_the_same_frame_as_the_option():
    shuffled = np.random.default_rng(0).permutation(12)
    for files in (dicom(enhanced(FRAMES[shuffled], shuffled)), SLICES[::-1]):
        picked = [decode(files, frame=index) for index in Volume(files, ReadOptions()).frames]
        np.testing.assert_array_equal([each.image for each in picked], FRAMES)
        assert {each.frames for each in picked} == {12}
        with pytest.raises(BadOptionError, match="frames 0 to 11"):
            decode(files, frame=12)


def test_an_exports_other_files_are_left_out():
    files = {f"A/{at}": data for at, data in enumerate(SLICES)} | {
        "__MACOSX/A/._1": b"x",
        "DICOMDIR": b"x",
        ".DS_Store": b"",
    }
    assert read(zipped(files))[1] == []
    found, warnings = read(zipped({**files, "README.txt": b"Hello", "report": dicom(REPORT)}))
    assert (len(found), warnings) == (12, ["files_skipped"])


def test_plain_images_go_by_the_numbers_in_their_names_with_a_warning():
    found, warnings = read(zipped({f"b-scan {at}.png": encode(FRAMES[at]) for at in range(11, -1, -1)}))
    np.testing.assert_array_equal(found, FRAMES)
    assert warnings == ["order_assumed"]


def test_echoes_and_channels_are_stacks_of_their_own():
    hyperstack = tiff(FRAMES.reshape(6, 2, 6, 8), imagej=True, metadata={"axes": "ZCYX"})
    for files in (hyperstack, dicom(enhanced(FRAMES, np.arange(12) // 2))):
        found, warnings = read(files)
        np.testing.assert_array_equal(found, [*FRAMES[::2], *FRAMES[1::2]])
        assert warnings == ["several_stacks"]


@given(st.tuples(*[st.sampled_from([1, -1])] * 3), st.booleans(), st.sampled_from("<>"), st.booleans(), st.booleans())
def test_nifti_gives_dicoms_axial_slices_however_its_axes_run(signs, swapped, order, packed, version_2):
    left_back_up = nibabel.Nifti1Image(FRAMES.transpose(2, 1, 0), np.diag([-1, -2, 3, 1]))
    turned = left_back_up.as_reoriented(np.transpose([[1, 0, 2] if swapped else [0, 1, 2], signs]))
    kind = nibabel.Nifti2Image if version_2 else nibabel.Nifti1Image
    image = kind(
        np.asarray(turned.dataobj).astype("i2") * 4 - 300,
        turned.affine,
        kind.header_class(endianness=order),
        dtype="i2",
    )
    image.header["cal_min"], image.header["cal_max"] = -300, 721
    data = gzip.compress(image.to_bytes()) if packed else image.to_bytes()
    steps, options = Preprocessing.for_pictures(8, 1), ReadOptions()
    volume = Volume(data, options)
    originals = [Original.of(volume.frame(index), steps, options) for index in volume.frames]
    np.testing.assert_array_equal([to_upright(each.stored, each.orientation) for each in originals], FRAMES)
    assert originals[3].pixel_aspect == 2


def changed(**attributes):
    return [*SLICES[:-1], dicom(series(FRAMES, **attributes)[-1])]


NIFTI = nibabel.Nifti1Image(FRAMES, np.eye(4)).to_bytes()
REFUSED = {
    "2 different series": (MalformedInputError, changed(SeriesInstanceUID="1.9")),
    "different planes": (
        MalformedInputError,
        [*SLICES[:6], *map(dicom, series(FRAMES, ImageOrientationPatient=[0, 1, 0, 0, 0, -1])[6:])],
    ),
    "different sizes": (MalformedInputError, zipped({"1.png": encode(FRAMES[0]), "2.png": encode(FRAMES[0, :3])})),
    "do not say that they are one scan": (MalformedInputError, [encode(FRAMES[0]), encode(FRAMES[1])]),
    "duplicate slices": (MalformedInputError, [*SLICES, SLICES[4]]),
    "order is unknown": (MalformedInputError, [dicom(each) for each in FRAMES]),
    "mix DICOM": (MalformedInputError, [*SLICES[:5], tiff(FRAMES[:5], photometric="minisblack")]),
    "File 1 .* corrupt": (MalformedInputError, [SLICES[0], SLICES[1][:-20]]),
    "File 0 .* empty": (MalformedInputError, zipped({"Jane": b"", "b": SLICES[0]})),
    "File 1 .* not a DICOM": (NotAnImageError, zipped({"a": SLICES[0], "Jane.dcm": bytes(999)})),
    "File 1 .* no pixels": (NotAnImageError, [SLICES[0], dicom(REPORT)]),
    "None of the files": (NotAnImageError, zipped({"a.txt": b"Hello"})),
    "zip data is truncated": (MalformedInputError, zipped(SLICES)[:-30]),
    "kind of compression": (NotAnImageError, zipped(SLICES, zipfile.ZIP_BZIP2)),
    "unpacks to 2,000,000": (TooLargeError, zipped([bytes(200_000)] * 10)),
    "file in the zip unpacks": (TooLargeError, zipped([bytes(600_000)])),
    "30 frames": (TooLargeError, dicom(np.zeros((30, 2, 2), np.uint8))),
    "NIfTI data is truncated": (MalformedInputError, NIFTI[:-9]),
    "TIFF data is truncated": (MalformedInputError, tiff(FRAMES, compression="lzw", metadata=None)[:-400]),
}


@pytest.mark.parametrize("message", REFUSED)
def test_what_is_not_one_whole_volume_is_refused_with_its_cause(message):
    error, files = REFUSED[message]
    with pytest.raises(error, match=message) as caught:
        read(files, max_frames=20, max_volume_bytes=10**6)
    assert "Jane" not in str(caught.value)


@pytest.mark.parametrize("padding", [0, 2**23])
def test_a_large_file_is_ordered_however_long_its_header(padding):
    frames = np.arange(3, dtype=np.uint8)[:, None, None] * np.ones((1300, 1300), np.uint8)
    dataset = enhanced(frames, [2, 0, 1])
    dataset.add_new(0x00091001, "OB", bytes(padding))
    volume = Volume(dicom(dataset), ReadOptions())
    assert list(volume.frames) == [1, 2, 0]
    assert {index: frame.image.values[0, 1299, 1299] for index, frame in volume.read()} == {0: 0, 1: 1, 2: 2}
