"""Convert models of earlier formats to the present one as they are read."""
