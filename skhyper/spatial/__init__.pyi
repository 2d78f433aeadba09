from ._counter import ObjectCounter as ObjectCounter
from ._edge_preserving import EdgePreservingFilter as EdgePreservingFilter
from ._fusion import SensorFusion as SensorFusion
from ._measure import measure_objects as measure_objects
from ._registration import AffineRegistration as AffineRegistration
from ._scene_normalizer import SceneNormalizer as SceneNormalizer
from ._segmenter import ObjectSegmenter as ObjectSegmenter
from ._clean_map import clean_map as clean_map
