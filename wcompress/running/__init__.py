"""Running OpenVINO models on data, with neither Torch nor optimum: for evaluation and calibration."""
