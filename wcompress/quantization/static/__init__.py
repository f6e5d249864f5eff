"""Static int8: layers' inputs are rounded too, on grids that calibration fixes, so that they multiply in integers."""
