"""Shape and camera path from monocular video, by dense bundle adjustment of parallax and the light's fall-off."""
