from ._evaluate import evaluate as evaluate
from ._kennard_stone import KennardStone as KennardStone
from ._labeled_pixels import labeled_pixels as labeled_pixels
from ._report import ClassificationReport as ClassificationReport
from ._report import RegressionReport as RegressionReport
from ._search_space import search_space as search_space
from ._spatial_block_kfold import SpatialBlockKFold as SpatialBlockKFold
from ._to_map import to_map as to_map
