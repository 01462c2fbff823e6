"""Cameras, rigid and similarity transforms, spherical harmonics, and bases for interpolation in time."""
