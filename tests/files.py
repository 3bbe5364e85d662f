"""Image files, written from their specifications or by pydicom."""

import io
import struct
import zipfile
import zlib

import numpy as np
import tifffile
from pydicom import Dataset, uid
from pydicom.dataset import FileMetaDataset
from pydicom.encaps import encapsulate

from tests.support import encode

PATIENT = "Müller^Jane"
_ADAM7 = ((0, 0, 8, 8), (0, 4, 8, 8), (4, 0, 8, 4), (0, 2, 4, 4), (2, 0, 4, 2), (0, 1, 2, 2), (1, 0, 2, 1))


def png(samples, depth, colour_type, interlaced=False, **chunks):
    """[H, W, C] samples. Pillow writes neither interlace, nor 16-bit colour, nor grey of 2 and 4 bits."""

    def row(values):
        bits = np.unpackbits(values.astype(">u2").ravel().view(np.uint8)).reshape(-1, 16)
        return b"\0" + np.packbits(bits[:, 16 - depth :]).tobytes()

    def chunk(name, data):
        return struct.pack(">I", len(data)) + name + data + struct.pack(">I", zlib.crc32(name + data))

    passes = [samples[y::down, x::across] for y, x, down, across in _ADAM7] if interlaced else [samples]
    header = struct.pack(">IIBBBBB", samples.shape[1], samples.shape[0], depth, colour_type, 0, 0, interlaced)
    data = zlib.compress(b"".join(row(values) for part in passes for values in part))
    parts = {"IHDR": header, **chunks, "IDAT": data, "IEND": b""}
    return b"\x89PNG\r\n\x1a\n" + b"".join(chunk(name.encode(), data) for name, data in parts.items())


def item(**attributes):
    dataset = Dataset()
    for keyword, value in attributes.items():
        setattr(dataset, keyword, value)
    return dataset


def table(entries, first, bits=16):
    """A LUT sequence."""
    entry = Dataset()
    entry.add_new("LUTDescriptor", "SS" if first < 0 else "US", [len(entries), first, bits])
    entry.add_new("LUTData", "OW", np.array(entries, "<u2").tobytes())
    return [entry]


def instance(pixels, model="MONOCHROME2", bits=None, **attributes):
    """An image of [H, W] or [frames, H, W], with a last axis of 3 for colour."""
    dataset = item(
        SpecificCharacterSet="ISO_IR 100",
        SOPClassUID=uid.SecondaryCaptureImageStorage,
        StudyInstanceUID="1.2.3",
        SeriesInstanceUID="1.2.3.4",
        PatientName=PATIENT,
        PatientID="Jane-1",
        Modality="OT",
    )
    dataset.set_pixel_data(pixels, model, bits or 8 * pixels.itemsize, generate_instance_uid=False)
    dataset.SOPInstanceUID = "1.2.3.4.5"
    dataset.update(item(**attributes))
    return dataset


def dicom(dataset, syntax=uid.ExplicitVRLittleEndian):
    """A data set, or the pixels for a plain one, as a file."""
    dataset = dataset if isinstance(dataset, Dataset) else instance(dataset)
    if syntax == uid.JPEGBaseline8Bit:
        dataset.PixelData = encapsulate([encode(dataset.pixel_array, "JPEG", quality=100)])
        dataset["PixelData"].VR, dataset["PixelData"].is_undefined_length = "OB", True
    elif syntax.is_compressed:
        dataset.compress(syntax, generate_instance_uid=False)
    dataset.file_meta = FileMetaDataset(item(TransferSyntaxUID=syntax))
    stream = io.BytesIO()
    dataset.save_as(stream, enforce_file_format=True)
    return stream.getvalue()


def without_meta(data):
    """A DICOM file as the bare data set that old archives hold."""
    return data[144 + int.from_bytes(data[140:144], "little") :]


def tiff(samples, **options):
    tifffile.imwrite(stream := io.BytesIO(), samples, **options)
    return stream.getvalue()


def encapsulated(dataset, syntax, frames):
    """A file whose frames are these codestreams."""
    dataset.PixelData = encapsulate(frames)
    dataset["PixelData"].VR, dataset["PixelData"].is_undefined_length = "OB", True
    dataset.file_meta = FileMetaDataset(item(TransferSyntaxUID=syntax))
    dataset.save_as(stream := io.BytesIO(), enforce_file_format=True)
    return stream.getvalue()


def series(frames, name="1.2.3.4", **attributes):
    """An axial data set for each frame, from the feet up. The instance numbers run the other way."""
    return [
        instance(
            frame,
            **{
                "StudyInstanceUID": f"{name}.0",
                "SeriesInstanceUID": name,
                "SOPInstanceUID": f"{name}.{at + 1}",
                "FrameOfReferenceUID": "1.2.3.9",
                "InstanceNumber": len(frames) - at,
                "ImagePositionPatient": [0, 0, 2 * at - 5],
                "ImageOrientationPatient": [1, 0, 0, 0, 1, 0],
                "PixelSpacing": [0.5, 0.5],
                "SliceThickness": 2,
                **attributes,
            },
        )
        for at, frame in enumerate(frames)
    ]


def zipped(files, compression=zipfile.ZIP_DEFLATED):
    """Files by name, or a list of them."""
    named = files if isinstance(files, dict) else {f"IM{at}": data for at, data in enumerate(files)}
    with zipfile.ZipFile(stream := io.BytesIO(), "w", compression) as archive:
        for name, data in named.items():
            archive.writestr(name, data)
    return stream.getvalue()
