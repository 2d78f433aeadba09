from ._archive import compress as compress
from ._archive import open_compressed as open_compressed
from ._envi._capture import Capture as Capture
from ._envi._capture import read_capture as read_capture
from ._envi._read import read_envi as read_envi
from ._envi._write import write_envi as write_envi
