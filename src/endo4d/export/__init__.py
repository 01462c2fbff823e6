"""Files from a run: pictures, video, tables, the report, splats and meshes."""
