"""Shape from the parallax of one moving camera.

The unknowns are each keyframe's pose, exposure and coarse depth map, the light, and perhaps the focal length.

1. Links, or dense matches, join each keyframe to those 1, 2, 4 and 8 away, and to some that its view returns to. One
   frame is warped onto the other through the rigid scene and the rest is matched, so errors do not add up.
2. Each node, a sample of the depth map, gives three equations: two for where it went, and one for how its brightness
   changed with distance and angle. What a rigid scene leaves unexplained around a node counts as its noise, so
   deforming tissue weighs less.
3. Gauss-Newton solves these with depth eliminated, first at 160 px and then at 320. A smoothness term holds the slope
   and curvature of log depth near the prior's.
4. The camera counts as moving only if the rigid scene explains nearly all the motion of the longest links.
5. The keyframes' depths are fused into one surface, which is smoothed where they disagree. Its error comes from their
   scatter, the poses' uncertainty, the unexplained motion and, at the edges of folds, its slope.
"""
