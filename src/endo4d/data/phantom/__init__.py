"""A synthetic clip with exact depth, masks, tracks and strain. It shares no code with the splat renderer."""

from endo4d.data.phantom.phantom import Phantom, PhantomFrame

__all__ = ["Phantom", "PhantomFrame"]
