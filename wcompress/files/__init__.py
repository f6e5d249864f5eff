"""Reading what users give, and writing results so that nothing is lost."""
