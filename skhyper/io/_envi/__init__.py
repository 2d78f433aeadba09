"""ENVI pairs of a text header and a flat binary, and the capture folders of cameras."""
