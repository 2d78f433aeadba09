"""Labels from vector files, rasters, painted images and annotation tools."""
