"""The 4D model: Gaussians, their motion and their appearance."""
