"""Arrays in, arrays out: the methods that decide how a weight is rounded."""
