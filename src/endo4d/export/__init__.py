"""Files from a run: images, video, tables, the report, splats and meshes."""
