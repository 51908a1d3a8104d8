"""Finds the keys that all parties have, and shows no party any other key."""
