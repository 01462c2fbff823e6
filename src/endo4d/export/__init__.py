"""Writes a run as files for people and other tools: images, video, tables, the report, splats, meshes, a web page."""
