"""DICOM in and out, through `readers/dicom.py` and `calls`. What imports pydicom runs in a helper process."""
