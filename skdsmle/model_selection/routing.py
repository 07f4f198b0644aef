"""scikit-learn's metadata routing, for tools that pass weights on unless they are declined."""

from collections.abc import Iterable

import numpy as np
from sklearn import get_config
from sklearn.utils.metadata_routing import MetadataRequest, get_routing_for_object

# True, False, the name under which the metadata arrives, or None if nothing was said.
Request = bool | str | None


def request_of(consumer: object, method: str, name: str = "sample_weight") -> Request:
    """What it asks for itself. It may be a router too, as a scaler with callbacks is."""
    routing = get_routing_for_object(consumer)
    if not isinstance(routing, MetadataRequest):
        routing = next((route.router for key, route in routing if key == "$self_request"), None)
    return None if routing is None else getattr(routing, method).requests.get(name)


def joint_request(requests: Iterable[Request]) -> Request:
    """Ask for what any part asks for, and else decline it if any part does."""
    stated = [request for request in requests if request is not None]
    return next(filter(None, stated), False) if stated else None


def unless_declined(weights: np.ndarray | None, consumer: object, method: str) -> np.ndarray | None:
    is_routed = get_config()["enable_metadata_routing"]
    return None if is_routed and request_of(consumer, method) is False else weights


def scorer_routing(owner: str, sample_weight: Request) -> MetadataRequest:
    routing = MetadataRequest(owner=owner)
    routing.score.add_request(param="sample_weight", alias=sample_weight)
    return routing
