import numpy as np
import pytest
from highdicom.pixels import apply_voi_window
from pydicom import uid
from pydicom.encaps import encapsulate, generate_frames

from tests.decoding import COLOUR, GREY, decode
from tests.files import dicom, instance, item, table, without_meta
from whyserve.core.errors import BadOptionError, MalformedInputError

SIGNED = np.random.default_rng(0).integers(-2000, 2000, (40, 48), dtype=np.int16)
LOSSLESS = (
    uid.ImplicitVRLittleEndian,
    uid.ExplicitVRLittleEndian,
    uid.DeflatedExplicitVRLittleEndian,
    uid.RLELossless,
    uid.JPEGLSLossless,
    uid.JPEG2000Lossless,
)


def shown(dataset, syntax=uid.ExplicitVRLittleEndian, **options):
    return np.asarray(decode(dicom(dataset, syntax), **options).image).astype(int)


def stretched(values):
    return (values - values.min()) * 255.0 / np.ptp(values)


@pytest.mark.parametrize("syntax", LOSSLESS, ids=lambda syntax: syntax.keyword)
def test_every_lossless_syntax_gives_the_same_pixels(syntax):
    np.testing.assert_allclose(shown(SIGNED, syntax), stretched(SIGNED), atol=0.501)
    colour = np.tile(COLOUR, (2, 2, 1))
    np.testing.assert_array_equal(shown(instance(colour, "RGB"), syntax), colour)


@pytest.mark.parametrize("syntax", LOSSLESS[:2], ids=lambda syntax: syntax.keyword)
def test_a_file_needs_no_preamble_and_no_meta_group(syntax):
    data = dicom(GREY, syntax)
    for variant in (data[128:], data[132:], without_meta(data), b"II*\0" + data[4:]):
        np.testing.assert_array_equal(decode(variant).image, GREY)


def test_8_bits_keep_their_levels_and_deeper_ones_are_stretched():
    assert shown(np.array([[10, 20]], np.uint8)).tolist() == [[10, 20]]
    assert shown(np.array([[-128, 0]], np.int8)).tolist() == [[0, 128]]
    assert shown(np.array([[10, 12, 20]], np.uint16)).tolist() == [[0, 51, 255]]


def test_floating_point_pixels_are_stretched_and_nan_is_black():
    dataset = instance(np.zeros((1, 4), np.uint16), BitsAllocated=32)
    del dataset.PixelData, dataset.BitsStored, dataset.HighBit, dataset.PixelRepresentation
    dataset.FloatPixelData = np.array([-1, np.nan, -0.7, 0.5], "<f4").tobytes()
    assert shown(dataset).tolist() == [[0, 0, 51, 255]]


def test_bits_above_those_stored_are_not_pixels():
    dataset = instance(np.array([[0, 819, 4095]], np.uint16), bits=12)
    dataset.PixelData = np.array([0xF000, 819, 4095], "<u2").tobytes()
    assert shown(dataset).tolist() == [[0, 51, 255]]


@pytest.mark.parametrize("function", ["LINEAR", "LINEAR_EXACT", "SIGMOID"])
def test_the_first_window_follows_the_rescale_and_precedes_the_inversion(function):
    attributes = {"RescaleSlope": -0.5, "RescaleIntercept": 100, "VOILUTFunction": function}
    attributes |= {"WindowCenter": [40, 500], "WindowWidth": [400, 9]}
    expected = apply_voi_window(SIGNED * -0.5 + 100, 40, 400, function, (0, 255))
    np.testing.assert_allclose(shown(instance(SIGNED, **attributes)), expected, atol=0.501)
    for shape in ({}, {"PresentationLUTShape": "INVERSE"}):
        inverted = shown(instance(SIGNED, "MONOCHROME1", **attributes, **shape))
        np.testing.assert_allclose(inverted, 255 - expected, atol=0.501)


def test_the_window_option_replaces_the_files_own_in_rescaled_units():
    dataset = instance(SIGNED, RescaleSlope=2, RescaleIntercept=-1024, WindowCenter=0, WindowWidth=10)
    expected = apply_voi_window(SIGNED * 2.0 - 1024, -600, 1500, output_range=(0, 255))
    np.testing.assert_allclose(shown(dataset, window=(-600, 1500)), expected, atol=0.501)
    np.testing.assert_allclose(shown(dataset, window="auto"), stretched(SIGNED), atol=0.501)


@pytest.mark.parametrize("blank", [{"WindowCenter": None, "WindowWidth": None}, {"WindowCenter": 0, "WindowWidth": 0}])
def test_a_blank_window_or_rescale_is_no_window_or_rescale(blank):
    dataset = instance(SIGNED, RescaleSlope=None, RescaleIntercept=None, **blank)
    np.testing.assert_array_equal(shown(dataset), shown(SIGNED))


def test_tables_clamp_at_both_ends_and_a_voi_table_outranks_a_window():
    stored = np.array([[-32768, -1, 0, 1, 32767]], np.int16)
    modality = {"ModalityLUTSequence": table([300, 1000, 600], first=-1, bits=12)}
    assert shown(instance(stored, **modality)).tolist() == [[0, 0, 255, 109, 109]]
    voi = {"VOILUTSequence": table(np.arange(1000) // 4, first=0, bits=8), "WindowCenter": 0, "WindowWidth": 2}
    assert shown(instance(stored, **modality, **voi)).tolist() == [[75, 75, 249, 150, 150]]


def test_planar_ybr_and_palette_colour_all_become_rgb():
    planar = instance(COLOUR, "RGB", PlanarConfiguration=1, PixelData=COLOUR.transpose(2, 0, 1).tobytes())
    np.testing.assert_array_equal(shown(planar), COLOUR)
    to_ybr = np.array([[0.299, 0.587, 0.114], [-0.1687, -0.3313, 0.5], [0.5, -0.4187, -0.0813]])
    ybr = np.rint(COLOUR @ to_ybr.T + [0, 128, 128]).clip(0, 255).astype(np.uint8)
    np.testing.assert_allclose(shown(instance(ybr, "YBR_FULL")), COLOUR, atol=2)
    palette, indexed = COLOUR.reshape(-1, 3)[:256], instance(GREY, "PALETTE COLOR")
    for name, entries in zip(("Red", "Green", "Blue"), palette.T, strict=True):
        indexed.add_new(f"{name}PaletteColorLookupTableDescriptor", "US", [256, 0, 16])
        indexed.add_new(f"{name}PaletteColorLookupTableData", "OW", (entries.astype("<u2") * 257).tobytes())
    np.testing.assert_array_equal(shown(indexed), palette[GREY])


def test_a_frames_own_values_outrank_the_shared_ones():
    def window(center):
        return item(FrameVOILUTSequence=[item(WindowCenter=center, WindowWidth=256)])

    shared = window(128)
    shared.PixelValueTransformationSequence = [item(RescaleSlope=1, RescaleIntercept=-1000)]
    dataset = instance(
        np.full((3, 2, 2), 1100, np.uint16),
        SharedFunctionalGroupsSequence=[shared],
        PerFrameFunctionalGroupsSequence=[window(138), item(), window(108)],
    )
    assert [shown(dataset, frame=frame)[0, 0] for frame in range(3)] == [90, 100, 120]
    assert decode(dicom(dataset)).frames == 3
    with pytest.raises(BadOptionError, match="frames 0 to 2"):
        shown(dataset, frame=3)


def test_only_the_frame_asked_for_is_decoded():
    dataset = instance(np.stack([GREY, GREY[::-1]]))
    dataset.compress(uid.JPEGLSLossless)
    data = dicom(instance(np.stack([GREY, GREY[::-1]])), uid.JPEGLSLossless)
    first, second = generate_frames(dataset.PixelData, number_of_frames=2)
    broken = data.replace(dataset.PixelData, encapsulate([bytes(len(first)), second]))
    np.testing.assert_array_equal(decode(broken, GREY.size, frame=1).image, GREY[::-1])
    with pytest.raises(MalformedInputError):
        decode(broken, frame=0)


@pytest.mark.parametrize("model", ["MONOCHROME1", "MONOCHROME2"])
@pytest.mark.parametrize(
    ("dtype", "fill", "stated"),
    [("i2", -32768, [-32768]), ("i2", -2000, [63536]), ("u2", 65535, [65535]), ("u2", 5, [9, 0])],
)
def test_padding_is_black_and_outside_min_to_max(model, dtype, fill, stated):
    dataset = instance(np.array([[fill, 100, 120, 200]], dtype), model)
    for keyword, value in zip(("PixelPaddingValue", "PixelPaddingRangeLimit"), stated, strict=False):
        dataset.add_new(keyword, "SS" if value < 0 else "US", value)
    expected = [[0, 0, 51, 255]] if model == "MONOCHROME2" else [[0, 255, 204, 0]]
    assert shown(dataset).tolist() == shown(dataset, window="auto").tolist() == expected


def test_a_padding_value_amid_the_tissues_is_no_padding():
    dataset = instance(np.array([[-100, 0, 400]], np.int16))
    dataset.add_new("PixelPaddingValue", "SS", 0)
    assert shown(dataset).tolist() == [[0, 51, 255]]


@pytest.mark.parametrize(("used", "declared"), [(8, 16), (10, 16), (12, 16), (12, 12), (16, 8), (16, 16)])
def test_a_voi_table_is_scaled_by_the_bits_that_it_uses(used, declared):
    entries = np.rint(np.arange(256) * (2**used - 1) / 255)
    np.testing.assert_array_equal(shown(instance(GREY, VOILUTSequence=table(entries, 0, declared))), GREY)


@pytest.mark.parametrize("keyword", ["VOILUTSequence", "ModalityLUTSequence"])
@pytest.mark.parametrize("empty", [[], [item()], table([], 0)], ids=["no item", "no attributes", "no values"])
def test_a_table_with_no_values_is_no_table(keyword, empty):
    plain = {"WindowCenter": 40, "WindowWidth": 400, "RescaleSlope": 2, "RescaleIntercept": 0}
    np.testing.assert_array_equal(
        shown(instance(SIGNED, **plain, **{keyword: empty})), shown(instance(SIGNED, **plain))
    )


@pytest.mark.parametrize("syntax", LOSSLESS[:2], ids=lambda syntax: syntax.keyword)
def test_a_decimal_comma_is_a_point(syntax):
    data = dicom(instance(SIGNED, RescaleSlope="0.750", WindowCenter=["-250.5", "9.5"], WindowWidth="900.25"), syntax)
    commas = data.replace(b"0.750", b"0,750").replace(b"-250.5\\9.5", b"-250,5\\9,5").replace(b"900.25", b"900,25")
    for variant in (commas, data.replace(b"-250.5\\", b"-250.5,")):
        assert variant != data
        np.testing.assert_array_equal(decode(variant).image, decode(data).image)


@pytest.mark.parametrize("kind", [uid.XRayAngiographicImageStorage, uid.XRayRadiofluoroscopicImageStorage])
def test_an_x_ray_table_that_leads_back_to_intensity_is_not_for_display(kind):
    def with_table(relationship):
        lut = table(np.arange(256) ** 2 // 255, 0, 8)
        return shown(instance(GREY, SOPClassUID=kind, PixelIntensityRelationship=relationship, ModalityLUTSequence=lut))

    np.testing.assert_array_equal([with_table("LOG"), with_table("DISP")], [GREY, GREY])
    np.testing.assert_array_equal(with_table("LIN"), GREY.astype(int) ** 2 // 255)
