from ._linear_decoder import LinearSetDecoder as LinearSetDecoder
from ._per_subject import PerSubject as PerSubject
from ._set_decoder import SetDecoder as SetDecoder
from ._time_resolved import time_resolved_scores as time_resolved_scores
