from ._ace import ACEDetector as ACEDetector
from ._matched_filter import MatchedFilter as MatchedFilter
from ._object_classifier import ObjectClassifier as ObjectClassifier
from ._object_classifier import predict_map as predict_map
from ._reject_unknown import RejectUnknown as RejectUnknown
from ._rx import RXDetector as RXDetector
from ._spectral_angle import SpectralAngleClassifier as SpectralAngleClassifier
from ._spectral_spatial import SpectralSpatialClassifier as SpectralSpatialClassifier
