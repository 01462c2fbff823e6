"""The camera's path, from tracks and their depth.

Bundle adjustment solves for all poses and points on pixels and log depth, and weights each point by how still it stays.
A stretch in which little of the view shows says nothing about the camera, since any small piece of tissue moves
rigidly.

Tissue that tilts looks like a camera that swings around it, which is most of the path's error. A rigid scope's axis
passes through one point, its pivot. If the path does so too, apart from a tilt that follows the tissue's deformation,
that tilt is given back to the tissue. A smooth hand-held path can pass this test by chance.
"""
