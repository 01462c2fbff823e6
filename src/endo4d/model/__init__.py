"""Gaussians, their motion and their appearance."""
