import email
import io

import highdicom
import numpy as np
import pydicom
import pytest

from tests.files import PATIENT, dicom, instance, item, series
from tests.support import encode, spotted, spotted_volume
from whyserve.core.results import NOTICE

FRAMES = spotted_volume([0, 0, 1, 1, 1, 0])
MULTIPART = {"accept": 'multipart/related; type="application/dicom"'}


def parts(response):
    """By the standard library's MIME parser."""
    head = f"Content-Type: {response.raise_for_status().headers['content-type']}\r\n\r\n"
    message = email.message_from_bytes(head.encode() + response.content)
    assert {each.get_content_type() for each in message.get_payload()} == {message.get_param("type")}
    return [each.get_payload(decode=True) for each in message.get_payload()]


@pytest.fixture
def ask(spots_server):
    def ask(data, **options):
        options = {"methods": "grad_cam", "fusion": "none", "include": "none", **options}
        capture, report, evidence = parts(
            spots_server.http.post("/explain", params=options, content=data, headers=MULTIPART)
        )
        read = pydicom.dcmread, highdicom.sr.srread, highdicom.seg.segread
        return [reader(io.BytesIO(each)) for reader, each in zip(read, (capture, report, evidence), strict=True)]

    return ask


def test_the_three_join_the_study_and_refer_to_the_key_frame(spots, ask):
    expected = spots.explain(data := dicom(FRAMES), frame="all", methods="none", fusion="none")
    capture, report, evidence = results = ask(data, frame="all")
    assert {(each.StudyInstanceUID, str(each.PatientName)) for each in results} == {("1.2.3", PATIENT)}
    assert len({each.SeriesInstanceUID for each in results}) == 3
    for each in results:
        assert {element.value for element in each.iterall() if element.keyword == "ReferencedFrameNumber"} >= {
            expected.frame + 1
        }
    assert f"Key frame {expected.frame + 1} of 6" in capture.DerivationDescription
    assert evidence.ContentDescription.startswith("Key frame")
    assert report.ContentTemplateSequence[0].TemplateIdentifier == "1500"
    (answer,) = report.content.get_image_measurement_groups()
    numbers = {each.name.meaning: each.value for each in answer.get_measurements()}
    assert answer.finding_type.meaning == "bright"
    assert numbers["Probability of bright"] == pytest.approx(expected.prediction.probabilities["bright"], abs=1e-5)
    assert list(numbers.values())[3:] == pytest.approx(
        [each.contribution for each in expected.concepts.items], abs=1e-3
    )
    assert spots.version in str(report)
    region = report.content.get_volumetric_roi_measurement_groups()[0].referenced_segment
    assert region[0].referenced_sop_instance_uid == evidence.SOPInstanceUID


@pytest.mark.parametrize("concepts", [3, 0])
@pytest.mark.parametrize("kind", ["DICOM", "PNG"])
def test_the_segmentation_covers_the_spot_on_a_scan_of_another_shape(ask, concepts, kind):
    data = spotted(4, seed=9)
    scan, spot = (np.kron(each, np.ones((2, 3), np.uint8)) for each in (data.images[2, 0], data.masks[2]))
    capture, _, evidence = ask(dicom(series([scan])[0]) if kind == "DICOM" else encode(scan), concepts=concepts)
    assert (evidence.Rows, evidence.Columns) == (scan.shape if kind == "DICOM" else (capture.Rows, capture.Columns))
    mask = evidence.pixel_array.reshape(-1, evidence.Rows, evidence.Columns)[0, :96, :144]
    assert mask[tuple(np.argwhere(spot).mean(0).astype(int))]
    assert mask.mean() < 0.15


def test_the_capture_keeps_the_pixels_shape_and_the_side(ask):
    shared = item(
        PixelMeasuresSequence=[item(PixelSpacing=[0.004, 0.012])], FrameAnatomySequence=[item(FrameLaterality="R")]
    )
    capture = ask(dicom(instance(FRAMES, SharedFunctionalGroupsSequence=[shared])))[0]
    assert (capture.PixelSpacing, capture.ImageLaterality) == ([0.004, 0.012], "R")
    assert "Key frame" in capture.DerivationDescription
    capture = ask(dicom(instance(FRAMES[0], PixelAspectRatio=[4, 3], Laterality="L")))[0]
    assert (capture.PixelAspectRatio, capture.Laterality) == ([4, 3], "L")


def test_a_why_not_report_keeps_the_other_classs_reasons_out_of_the_finding(spots, ask):
    expected = spots.explain(FRAMES[2], target="dark", preset="quick").concepts.items
    _, report, evidence = ask(dicom(FRAMES[2]), target="dark")
    answer, reasons = report.content.get_image_measurement_groups()
    assert (answer.finding_type.meaning, reasons.finding_type) == ("bright", None)
    assert {each.name.meaning.split()[0] for each in answer.get_measurements()} == {"Probability"}
    assert (reasons.tracking_identifier, evidence.ContentDescription) == ("Why not dark", "Why not dark?")
    assert all(each.name.meaning.startswith("Contribution to dark") for each in reasons.get_measurements())
    found = [each.value for each in reasons.get_measurements()]
    assert found == pytest.approx([each.contribution for each in expected], abs=1e-3)


@pytest.mark.parametrize("scan", [np.random.default_rng(0).choice(np.uint8([0, 255]), (48, 48)), 0 * FRAMES[0]])
def test_with_no_reliable_answer_none_of_the_three_gives_a_class(ask, scan):
    capture, report, evidence = results = ask(dicom(scan))
    assert capture.DerivationDescription.removeprefix(NOTICE).startswith(" No reliable answer.")
    assert evidence.ContentDescription.startswith("No reliable answer.")
    assert all("not assessed" in each.SeriesDescription for each in results)
    (answer,) = report.content.get_image_measurement_groups()
    assert answer.get_measurements() == []
    assert "Finding" not in {each.value for each in report.iterall() if each.keyword == "CodeMeaning"}
    assert [each.value.meaning for each in answer.get_qualitative_evaluations()] == ["Not assessed"]
