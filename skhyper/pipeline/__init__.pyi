from ._compile import CompiledPipeline as CompiledPipeline
from ._compile import compile_pipeline as compile_pipeline
from ._imagewise import Imagewise as Imagewise
from ._pixelwise import Pixelwise as Pixelwise
from ._predict_map import predict_map as predict_map
from ._stream import fit_stream as fit_stream
