"""3D paths of tissue points, which guide the field."""
