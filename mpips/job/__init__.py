"""The job file: its sections, and loading them."""
