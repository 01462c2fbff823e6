"""Screening: which frames of a recording, and which pixels of a frame, can be used."""
