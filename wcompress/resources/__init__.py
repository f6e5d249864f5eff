"""Where long work is done and kept: threads or a Ray cluster, the work folder, and the memory limit."""
