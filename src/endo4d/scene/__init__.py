"""The 4D model: Gaussians, deformation field, appearance curves, and their saved form."""
