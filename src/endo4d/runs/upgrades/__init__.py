"""Models of earlier formats, turned into the present one as they are read."""
