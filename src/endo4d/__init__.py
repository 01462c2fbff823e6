"""4D models of deforming tissue from endoscopic video."""
