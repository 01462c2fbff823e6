"""Sources as clips: one reader per format, calibrations, and the phantom."""
