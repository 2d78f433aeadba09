"""GeoTIFF, and whatever else GDAL opens, through rasterio."""
