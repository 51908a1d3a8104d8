"""The GPU back end. Importing this package, `source` or `discovery` does not import CuPy."""
