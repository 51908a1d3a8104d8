"""Saving and loading a model as HDF5. docs/checkpoints.md describes the files."""
