"""Depth for each frame: from stereo, from the source's own maps, or guessed from one image.

Stereo matching is semi-global at half size, must agree in both directions, and is refined at full size. Between full
searches, flow carries the last disparity, which is only refined. A vertical offset between the eyes is either an error
of the rows or motion during the time by which one eye leads, and both are fitted. A steady sideways slide hides such a
lead, since it looks exactly like a wider rig.

The shading prior takes dim tissue to be far, since the light is at the camera. The more mottled the tissue, the less
its shading counts. It is a guess at shape, without a scale.
"""
