"""The architectures whose tensors llama.cpp's converter cuts up, joins or changes, and how to undo that."""
