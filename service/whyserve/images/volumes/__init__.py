"""Files, series and archives of many frames, in spatial order."""
