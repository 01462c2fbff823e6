"""Tracking tissue through a clip, without drift.

Optical flow that is added up from frame to frame drifts, so here it only predicts. The steps are:

1. Texture. The green channel is band-passed and divided by the local brightness, which removes shading, exposure and
   thin smoke. Glare and tools are left out.
2. Keyframes. Each holds its texture, and a map of about 5,000 nodes that says where that texture is now. Flow moves the
   map, and Lucas-Kanade steps correct it. A keyframe's texture is never updated, since even a slow mean drifts.
3. The forward pass sees no later frame. It adds a keyframe when tissue is new or has changed. Each track has a
   variance, which grows until its own pattern is matched again. Hidden tissue moves with its neighbours. On a blank
   wall, the flow of broad shapes replaces that of the fine pattern.
4. Redetection. Lost tissue is searched for over the whole keyframe, and is accepted where its neighbours are found too.
   If many tracks were dragged away and put back, something unmasked passed over them; `fit` masks it and tracks again.
5. The backward pass spreads each correction over the time before it, and fills in motion under tools from both ends.
6. Depth. A track's depth at rest is found together with the motion that its neighbours share, and only the change from
   it is filtered. Beside a tool, stereo counts only where it continues a dent or a peak. Guessed depth shows no layers
   (organs that slide over each other), so its tracks are laid on one smooth sheet.

With measured depth, every smoothing stops at a step in depth, and a covered track moves with its own layer. An incision
shows as a ridge of strain on which the pattern no longer matches. The keyframe is then tracked again with a cut along
that ridge, and the cut is kept if the mismatch beside it falls.
"""
