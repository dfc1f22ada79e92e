from ._fetch import fetch_macaque_v1_lfp as fetch_macaque_v1_lfp
from ._fetch import fetch_macaque_v4 as fetch_macaque_v4
from ._simulate import make_visual_ecog as make_visual_ecog
