"""The primitives as compiled OpenVINO graphs."""
