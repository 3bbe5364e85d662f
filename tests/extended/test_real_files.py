"""The public DICOM and PngSuite files, against dcmtk and libpng."""

import io
import sys
from pathlib import Path

import nibabel
import numpy as np
import pydicom
import pytest
from PIL import Image

from tests.decoding import decode, levels_of
from tests.files import dicom, instance, table
from tests.images.dicom.test_display import SIGNED
from tests.processes import program, run
from tests.serving.gateway.test_mutations import statuses
from tests.support import ROOT, spotted_volume
from whyserve.core.errors import NotAnImageError
from whyserve.images.preprocessing import Preprocessing
from whyserve.images.readers.base import ReadOptions
from whyserve.images.volumes.volume import Volume
from whyserve.pacs.filing import filed, report_in
from whyserve.render.formats.dicom_results import all_three

SPEC = Preprocessing.for_pictures(64, channels=3, background=0.4)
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
    np.testing.assert_allclose(levels_of(picture.image, SPEC).astype(int), levels_of(reference, SPEC), atol=3)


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
    script = "import sys; from tests.decoding import decode; decode(sys.argv[1]).image.save('ours.png')"
    assert run([sys.executable, "-c", script, path], tmp_path, PYTHONPATH=f"{tmp_path}/extra:{ROOT}").returncode == 0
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
        np.testing.assert_allclose(
            levels_of(path, Preprocessing.for_pictures(32, 3, background=SPEC.background)), expected, atol=1
        )


def faults(data, folder):
    (folder / "checked.dcm").write_bytes(data)
    report = run([program("dciodvfy"), folder / "checked.dcm"]).stderr
    return report, {line.partition(" in (0x")[0] for line in report.splitlines() if line.startswith("Error")}


def dumped(report, folder):
    (folder / "dumped.dcm").write_bytes(report)
    done = run([program("dsrdump"), "+Pl", folder / "dumped.dcm"])
    assert done.returncode == 0, done.stderr
    return done.stdout


def results_in(folder, model, source, **options):
    """Returns the frame's own file too."""
    result = model.explain(source, methods="saliency", fusion="none", paths="image_to_prediction", **options)
    result.save(folder)
    made = all_three(explained := result._with_source()[0])
    for name, data in zip(("capture", "report", "segmentation"), made, strict=True):
        (folder / f"{name}.dcm").write_bytes(data)
    return made, explained.original.file


def test_dciodvfy_finds_no_error_of_ours_and_dcmtk_reads_the_report(public_data, tiny, tmp_path):
    volumes = [public_data / "dicom_volumes/ct_head", *public_data.glob("dicom_volumes/enhanced_mr/*")]
    for path in [*images(public_data), *volumes, public_data / "png/basn6a08.png"]:
        made, source = results_in(tmp_path, tiny, path, frame="all")
        # The source's identifiers, patient and study are copied as they are, with their faults.
        inherited = faults(source, tmp_path)[1] if path.suffix != ".png" else set()
        for kind, data in zip(("SCImage", "ComprehensiveSR", "Segmentation"), made, strict=True):
            report, errors = faults(data, tmp_path)
            assert kind in report
            if path.stem == "SC_rgb_rle_2frame":  # It has two frames, in a class that the standard gives only one.
                inherited |= {line for line in errors if "ReferencedFrameNumber" in line}
            assert {line for line in errors if line not in inherited or "Missing" in line} == set(), (path.name, kind)
        is_answered = tiny.predict(path, frame="all").verdict.status != "unreliable"
        text = dumped(made[1], tmp_path)
        found = ('"Status")=' in text, "Probability of across" in text, '"Not assessed")' not in text)
        assert found == (True, is_answered, is_answered), path.name


@pytest.mark.parametrize(
    ("options", "replaces", "expected"),
    [
        ({}, False, "Probability of bright"),
        ({"target": "dark"}, False, "Why not dark"),
        ({}, True, "This replaces the model's earlier result"),
    ],
)
def test_dciodvfy_and_dcmtk_take_each_form_of_an_assessed_report(spots, tmp_path, options, replaces, expected):
    made, source = results_in(tmp_path, spots, dicom(spotted_volume([1])[0]), **options)
    if replaces:
        made = filed(made, "the whole series", [report_in(filed(made, "a part of it", []))])
    inherited = {line for line in faults(source, tmp_path)[1] if "Missing" not in line}
    assert [faults(data, tmp_path)[1] - inherited for data in made] == [set()] * 3
    text = dumped(made[1], tmp_path)
    assert ('"Assessed")' in text, expected in text) == (True, True)


@pytest.mark.parametrize("name", ["ct_head", "enhanced_mr/siemens_xa10.dcm"])
def test_dcmqi_puts_the_segmentation_on_the_key_frame(public_data, tiny, tmp_path, name):
    made, source = results_in(tmp_path, tiny, public_data / "dicom_volumes" / name, frame="all")
    convert = [Path(sys.executable).with_name("segimage2itkimage"), "-t", "nifti", "--outputDirectory", tmp_path]
    done = run([*convert, "--inputDICOM", tmp_path / "segmentation.dcm"])
    assert done.returncode == 0, done.stdout + done.stderr
    converted, evidence, scan = (
        nibabel.load(tmp_path / "1.nii.gz"),
        *(pydicom.dcmread(io.BytesIO(each)) for each in (made[2], source)),
    )
    first = evidence.pixel_array.reshape(-1, scan.Rows, scan.Columns)[0]
    assert first.any()
    np.testing.assert_array_equal(converted.get_fdata().squeeze().T > 0, first)
    if (
        reference := evidence.PerFrameFunctionalGroupsSequence[0]
        .DerivationImageSequence[0]
        .SourceImageSequence[0]
        .get("ReferencedFrameNumber")
    ):
        scan = scan.PerFrameFunctionalGroupsSequence[reference - 1].PlanePositionSequence[0]
    np.testing.assert_allclose(converted.affine[:3, 3] * [-1, -1, 1], scan.ImagePositionPatient, atol=1e-3)


def test_a_tilted_ct_goes_in_the_order_of_its_slices_whatever_the_files_are_called(public_data):
    paths = sorted((public_data / "dicom_volumes/ct_head").iterdir())
    order = np.random.default_rng(0).permutation(len(paths))
    volume = Volume([paths[at].read_bytes() for at in order], ReadOptions())
    assert [order[frame.member.place] for frame in volume.frames.values()] == list(range(28))


def test_damage_to_the_public_files_is_answered_or_refused(public_data, server):
    for path in images(public_data):
        assert len(set(statuses(server, path.read_bytes(), 24))) > 1, path.name
