"""Messages between ranks, and from ranks to the process that launched them."""
