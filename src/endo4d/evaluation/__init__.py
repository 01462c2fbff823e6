"""Scores of a run against its source and against truth."""
