"""Estimation of the camera's path from tracks and depth, and correction of given poses."""
