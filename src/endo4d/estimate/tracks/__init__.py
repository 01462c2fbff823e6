"""Tissue tracking: dense 2D tracks matched against keyframes, and their lifting to 3D paths that guide the field."""
