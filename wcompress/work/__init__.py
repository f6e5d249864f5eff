"""Where long work is done and kept: the work folder, memory, and the threads or machines that solve weights."""
