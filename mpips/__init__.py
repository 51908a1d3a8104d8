"""Train huge sparse models on MPI clusters."""

__version__ = "0.1.0"
