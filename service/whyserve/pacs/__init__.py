"""The DICOM node: it takes scans by C-STORE, asks a gateway, and returns the results to the archive."""
