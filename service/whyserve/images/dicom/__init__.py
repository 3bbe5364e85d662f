"""DICOM in and out. Other packages use `calls`; the modules that import pydicom run in a helper process."""
