"""The peers' programs. Each runs in its library's own environment, and so imports nothing from mpips."""
