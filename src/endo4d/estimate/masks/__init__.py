"""Tool segmentation: masks of the instruments and overlays that hide the tissue."""
