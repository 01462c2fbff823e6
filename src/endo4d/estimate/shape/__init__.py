"""Shape and camera path from monocular video."""
