"""Estimation of what a clip lacks (tool masks, depth, tracks, camera poses), from its training frames alone."""
