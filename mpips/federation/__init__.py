"""What parties say to each other, how they align their rows, and how the one with the label guards it."""
