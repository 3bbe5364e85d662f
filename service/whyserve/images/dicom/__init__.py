"""DICOM in and out. `readers/dicom.py` and `calls` are the ways in; the modules that import pydicom run in a helper process."""
