"""Vision-language models: a decoder, and the parts that turn pictures and sound into its inputs."""
