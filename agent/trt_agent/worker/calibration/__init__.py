"""INT8 calibration on the CPU: the range of each tensor, and the layers that must stay in FP16."""
