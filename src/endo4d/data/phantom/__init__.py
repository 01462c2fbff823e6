"""Synthetic clips with exact depth, masks, tracks and strain, for the demo, tests and benchmarks.

They share no code with the splat renderer, so they are independent ground truth for it.
"""

from endo4d.data.phantom.phantom import Phantom, PhantomFrame

__all__ = ["Phantom", "PhantomFrame"]
