"""Estimates of what a clip does not bring: depth and flow."""
