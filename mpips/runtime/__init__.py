"""What ranks run: the executor and its instructions, the training loop, and metrics."""
