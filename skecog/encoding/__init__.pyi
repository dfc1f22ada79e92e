from ._banded import BandedRidgeEncoder as BandedRidgeEncoder
from ._receptive_field import ReceptiveFieldEncoder as ReceptiveFieldEncoder
from ._ridge import RidgeEncoder as RidgeEncoder
from ._solver import GCV as GCV
from ._solver import RidgeFit as RidgeFit
from ._solver import RidgeSolver as RidgeSolver
