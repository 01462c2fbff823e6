"""One HTML file that plays and measures a run offline.

Every array is turned onto its principal axes in time and onto wavelets in space, rounded and deflated. The scripts in
`player/` move, project and sort the Gaussians, and WebGL2 blends them. A change to the renderer, the binding or the
tracking needs the same change there, and the page's tests compare the two. `vendor/build.sh` rebuilds the parts of
three.js, twgl and uPlot that the page carries.
"""
