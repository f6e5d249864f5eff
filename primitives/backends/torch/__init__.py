"""The primitives on Torch tensors. Nothing here imports OpenVINO."""
