from ._pls import PLS as PLS
from ._plsda import PLSDA as PLSDA
