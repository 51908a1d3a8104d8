"""The planner: from a graph and a layout to one static program for each rank. No MPI, no device, no files."""
