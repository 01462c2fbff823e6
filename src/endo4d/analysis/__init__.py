"""Scores and tracks."""
