"""The two noisy releases about the labels, their budget, and what another party makes of the sums."""
