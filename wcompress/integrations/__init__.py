"""optimum-intel and the Hugging Face Hub. Their packages are imported only when they are needed."""
