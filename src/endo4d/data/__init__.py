"""Reading sources (videos, image folders, bags, streams, the phantom) into clips, and reading users' other files.

A reader in `layouts/` finds a source's files and returns `Footage`. `finalise_camera` fixes its camera, and
`load.py` decodes it into a `DecodedClip`. `recording.py` drives these steps for a fit, and `feed.py` for live tracking.
"""
