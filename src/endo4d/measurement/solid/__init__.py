"""An elastic solid under the tracked surface, which carries points and meshes that the video cannot show.

`meshing.py` cuts it into tetrahedra, and `body.py` deforms it frame by frame with the solver of `elasticity.py`.
`anatomy.py` places a user's CT meshes in it. Lengths are in millimetres.
"""
