"""One HTML file that plays and measures a run offline.

The model is compressed by PCA over time and Haar wavelets over space, then quantised and deflated. The scripts in
`player/` move, project and sort the Gaussians, and WebGL2 blends them. A change to the renderer, the skinning or the
tracking needs the same change there, and the page's tests compare the two. `vendor/build.sh` rebuilds the parts of
three.js, twgl and uPlot that the page carries.
"""
