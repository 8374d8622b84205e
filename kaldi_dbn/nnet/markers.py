"""Finds the class that a marker such as `<Sigmoid>` stands for."""

import pkgutil
from functools import cache
from importlib import import_module

from kaldi_dbn.errors import KaldiError
from kaldi_dbn.nnet import components
from kaldi_dbn.nnet.component import Component

UNSUPPORTED = {
    "<framepoolingcomponent>",
    "<multibasiscomponent>",
    "<klhmm>",
    "<sentenceaveragingcomponent>",
    "<simplesentenceaveragingcomponent>",
}
OTHER_FILES = {
    "<numcomponents>": "an nnet2 model",
    "<nnet3>": "an nnet3 model",
    "<transitionmodel>": "an nnet2, nnet3 or GMM model, or a transition model",
    "kdbn-ese": "a packed model (ese-forward runs it, and ese-to-nnet unpacks it)",
    "<nnetproto>": "a prototype (nnet-initialize makes a model from it)",
}


def component_class(marker: str) -> type[Component]:
    """Return the class of a marker written in any case, or explain why there is none."""
    key = marker.lower()
    if key in _classes():
        return _classes()[key]
    if key in UNSUPPORTED:
        raise KaldiError(f"{marker} is not supported; use Kaldi's own tools for this network")
    for start, what in OTHER_FILES.items():
        if key.startswith(start):
            raise KaldiError(f"this is {what}, not an nnet1 model")
    known = " ".join(sorted({kind.marker for kind in _classes().values()}))
    raise KaldiError(f"{marker[:60]!r} is not a known nnet1 component; those are {known}")


@cache
def _classes() -> dict[str, type[Component]]:
    families = pkgutil.iter_modules(components.__path__, f"{components.__name__}.")
    return {
        marker.lower(): kind
        for family in families
        for kind in vars(import_module(family.name)).values()
        if isinstance(kind, type) and issubclass(kind, Component) and hasattr(kind, "marker")
        for marker in (kind.marker, *kind.old_markers)
    }
