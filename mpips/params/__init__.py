"""What training changes: table shards and flat buffers of dense parameters, with their optimizers."""
