"""A small static graph that can be printed, saved and cut, with its shape and gradient rules."""
