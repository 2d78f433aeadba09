from ._unmixer import Unmixer as Unmixer
