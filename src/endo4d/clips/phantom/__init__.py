"""A synthetic clip with exact depth, masks, tracks and strain. It shares no code with the splat renderer."""

from endo4d.clips.phantom.phantom import Phantom, View

__all__ = ["Phantom", "View"]
