"""The public DICOM and PngSuite files, against dcmtk and libpng."""

import sys
from functools import partial

import numpy as np
import pydicom
import pytest
from PIL import Image

from tests.files import dicom, instance, table
from tests.imaging.dicom.test_display import SIGNED
from tests.processes import program, run
from tests.serving.gateway.test_mutations import statuses
from whyserve.errors import NotAnImageError
from whyserve.formats import secondary_capture
from whyserve.formats.spec import Explained
from whyserve.imaging.decode import decode
from whyserve.imaging.input_spec import InputSpec
from whyserve.imaging.prepare import prepare

SPEC = InputSpec(size=64, channels=3, background=0.4)
NO_PIXELS = {"ExplVR_LitEndNoMeta": "RT Ion Plan", "rtplan": "RT Plan", "test-SR": "Comprehensive SR"}


def by_dcmtk(path, folder, frame=0):
    header = pydicom.dcmread(path, force=True, stop_before_pixels=True)
    if "2000" in header.file_meta.TransferSyntaxUID.name:  # dcmtk has no such codec, so GDCM unpacks the file.
        assert run([program("gdcmconv"), "--raw", path, folder / "raw.dcm"]).returncode == 0
        path = folder / "raw.dcm"
    voi = ["+Wl", 1] if "VOILUTSequence" in header else ["+Wi", 1] if "WindowCenter" in header else []
    voi = voi or ["+Wm"] * (header.BitsStored > 8 and header.SamplesPerPixel == 1)
    done = run([program("dcmj2pnm"), *voi, "+F", frame + 1, path, folder / "out.pnm"])
    assert done.returncode == 0, done.stderr
    return np.asarray(Image.open(folder / "out.pnm"))


def assert_same_input(picture, reference, levels):
    """dcmtk rounds down where we round to the nearest, and Lanczos can enlarge that step."""
    np.testing.assert_allclose(np.asarray(picture.image, int), reference, atol=levels)
    np.testing.assert_allclose(
        prepare(picture, SPEC).pixels.astype(int), prepare(decode(reference), SPEC).pixels, atol=3
    )


def images(public_data):
    paths = [path for path in sorted((public_data / "dicom").glob("*.dcm")) if path.stem not in NO_PIXELS]
    assert len(paths) == 16
    return [path for path in paths if path.stem != "JPGExtended"]


def test_every_dicom_image_gives_dcmtks_pixels(public_data, tmp_path):
    for path in images(public_data):
        header = pydicom.dcmread(path, force=True, stop_before_pixels=True)
        for frame in {0, int(header.get("NumberOfFrames", 1)) - 1}:
            print(path.name, frame)
            # Two JPEG decoders also round the colour conversion differently.
            levels = 2 if "YBR" in header.PhotometricInterpretation else 1
            assert_same_input(decode(path, frame=frame), by_dcmtk(path, tmp_path, frame), levels)


@pytest.mark.parametrize(
    "attributes",
    [
        {"model": "MONOCHROME1", "RescaleSlope": 2, "RescaleIntercept": -99, "WindowCenter": 40, "WindowWidth": 4000},
        {"ModalityLUTSequence": table(np.arange(3000) ** 2 // 200, -1500)},
        {"VOILUTSequence": table(np.sqrt(np.arange(3000)) * 70, -1000, 12)},
        {"WindowCenter": 0, "WindowWidth": 2000, "VOILUTFunction": "SIGMOID", "PresentationLUTShape": "INVERSE"},
    ],
    ids=["rescale", "modality table", "voi table", "sigmoid"],
)
def test_transforms_that_the_public_files_lack_give_dcmtks_pixels(attributes, tmp_path):
    (path := tmp_path / "made.dcm").write_bytes(dicom(instance(SIGNED, **attributes)))
    assert_same_input(decode(path), by_dcmtk(path, tmp_path), 1)


def test_objects_without_pixels_are_named(public_data):
    for name, kind in NO_PIXELS.items():
        with pytest.raises(NotAnImageError, match=kind):
            decode(public_data / f"dicom/{name}.dcm")


def test_12_bit_jpeg_names_the_extra_and_is_read_with_it(public_data, tmp_path):
    path = public_data / "dicom/JPGExtended.dcm"
    with pytest.raises(NotAnImageError, match="extra 'jpeg12'"):
        decode(path)
    install = [sys.executable, "-m", "pip", "install", "--no-deps", "--target", tmp_path / "extra", "pylibjpeg-libjpeg"]
    assert run(install).returncode == 0
    script = "import sys; from whyserve.imaging.decode import decode; decode(sys.argv[1]).image.save('ours.png')"
    assert run([sys.executable, "-c", script, path], tmp_path, PYTHONPATH=tmp_path / "extra").returncode == 0
    assert_same_input(decode(tmp_path / "ours.png"), by_dcmtk(path, tmp_path), 2)


def test_every_png_gives_libpngs_pixels(public_data, tmp_path):
    paths = sorted((public_data / "png").glob("*.png"))
    assert len(paths) == 15
    for path in paths:
        command = f"{program('pngtopam')} -alphapam '{path}' | pamdepth 255 > out.pam"
        assert run(["sh", "-c", command], tmp_path).returncode == 0
        samples = np.frombuffer((tmp_path / "out.pam").read_bytes().partition(b"ENDHDR\n")[2], np.uint8)
        colour, alpha = np.split(samples.reshape(32, 32, -1) / 255, [-1], axis=2)
        expected = (colour * alpha + SPEC.background * (1 - alpha)).transpose(2, 0, 1) * np.full((3, 1, 1), 255)
        np.testing.assert_allclose(prepare(decode(path), SPEC.model_copy(update={"size": 32})).pixels, expected, atol=1)


def faults(data, folder):
    (folder / "checked.dcm").write_bytes(data)
    report = run([program("dciodvfy"), folder / "checked.dcm"]).stderr
    return report, {line.partition(" in (0x")[0] for line in report.splitlines() if line.startswith("Error")}


def test_dciodvfy_finds_no_error_of_ours_in_a_capture(public_data, tiny, tmp_path):
    for path in [*images(public_data), public_data / "png/basn6a08.png"]:
        data = path.read_bytes()
        result = tiny.explain(data, methods="saliency", fusion="none", paths="image_to_prediction")
        capture = secondary_capture.write(Explained(result, partial(decode, data), 0, data))
        report, errors = faults(capture, tmp_path)
        assert "SCImage" in report
        # The source's identifiers, patient and study are copied as they are, with their faults.
        inherited = faults(data, tmp_path)[1] if path.suffix == ".dcm" else set()
        if path.stem == "SC_rgb_rle_2frame":  # It has two frames, in a class that the standard gives only one.
            inherited |= {line for line in errors if "ReferencedFrameNumber" in line}
        assert {line for line in errors if line not in inherited or "Missing" in line} == set(), path.name


def test_damage_to_the_public_files_is_answered_or_refused(public_data, server):
    for path in images(public_data):
        assert len(set(statuses(server, path.read_bytes(), 24))) > 1, path.name
