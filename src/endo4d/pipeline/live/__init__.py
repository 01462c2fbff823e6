"""Tracking and modelling while the frames arrive."""
