"""An elastic solid under the tracked surface, which carries points and meshes from CT.

The mesh has about 5,000 tetrahedra. It fills the user's closed organ, or else one layer of the surface is extended
along the endoscope's rays. Each frame minimises a neo-Hookean energy plus springs to tracked points, each as stiff as
its error bar is narrow. Volume is kept for each cell of six tetrahedra, since keeping it for each one would lock the
mesh. The energy of an inverted tetrahedron is infinite, so none ever inverts.

The sides and the base are free, so a rotation of the whole costs nothing. The shape does not depend on the tissue's
stiffness, because the surface's motion is given.

`meshing.py` builds the tetrahedra, and `body.py` deforms the solid frame by frame with the solver of `elasticity.py`.
`anatomy.py` places a user's CT meshes in it. Lengths are in millimetres.
"""
