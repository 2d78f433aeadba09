"""Files of named variables: HDF5, netCDF, MATLAB and NumPy."""
