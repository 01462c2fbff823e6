"""The loop of `live`, which answers each frame before it reads the next.

One thread screens the frame, tracks it with the last frame's tools and depth, and solves the pose. A second finds this
frame's tools and depth, and updates the model. They meet at fixed places, so timing changes no result. Two more threads
decode ahead and write windows. Nothing here imports PyTorch, which would delay the first answer.
"""
