"""The changes that nnet-copy and nnet-set-learnrate make to a network. Components count from 1."""

from collections.abc import Sequence

from kaldi_dbn.errors import KaldiError
from kaldi_dbn.io.literals import parse_integer
from kaldi_dbn.log import log
from kaldi_dbn.nnet.components.activations import Dropout
from kaldi_dbn.nnet.model import Nnet


def nested_network(nnet: Nnet, address: str) -> Nnet:
    """Return the network at `COMPONENT:NET`, or at `NET` of the first component that has any."""
    *component_number, number = address.split(":")
    if len(component_number) > 1:
        raise KaldiError("expected NET or COMPONENT:NET")
    candidates = [_numbered(nnet.components, text, "component") for text in component_number]
    for component in candidates or nnet.components:
        if component.nested():
            return _numbered(component.nested(), number, "nested network")
    raise KaldiError(f"there is no <ParallelComponent>{' at that place' if candidates else ''}")


def set_dropout_rate(nnet: Nnet, rate: float) -> None:
    for component in nnet.walk():
        if isinstance(component, Dropout):
            log.info(f"Setting dropout-rate from {component.rate:g} to {rate:g}")
            component.rate = rate
            component.check()


def chosen_components(nnet: Nnet, numbers: str) -> Nnet:
    """Return the components `1:3:5`, or all if none is named."""
    chosen = [_numbered(nnet.components, text, "component") for text in numbers.split(":") if numbers]
    return Nnet(chosen or nnet.components)


def set_learn_rate_coefs(nnet: Nnet, numbers: str, of_weights: float, of_biases: float) -> None:
    """Set the coefficients of the chosen components, and of those nested in them."""
    for component in chosen_components(nnet, numbers).walk():
        for name, coef in ("learn_rate_coef", of_weights), ("bias_learn_rate_coef", of_biases):
            if name in component.layout():
                setattr(component, name, coef)


def _numbered[Item](items: Sequence[Item], text: str, what: str) -> Item:
    number = parse_integer(text)
    if not 1 <= number <= len(items):
        raise KaldiError(f"there is no {what} {number}, only 1 to {len(items)}")
    return items[number - 1]
