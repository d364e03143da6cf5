"""The first machine gives orders, and every machine carries them out on its share of persons."""

from __future__ import annotations

import hashlib
import threading
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np

from irtlang import backends
from irtlang.backends import Evaluation
from irtlang.backends.discrete.backend import load_discrete
from irtlang.backends.lattice import Lattice, TooFine
from irtlang.backends.machines.link import Link, LinkError
from irtlang.backends.machines.wire import decode, encode
from irtlang.backends.scores import ScoreWeights
from irtlang.backends.tilted import Tilted
from irtlang.graph import model
from irtlang.graph.arrays import Floats
from irtlang.graph.model import ModelGraph
from irtlang.graph.sample import Sample

Order = tuple[Any, ...]  # the name of a method of `Share`, then its arguments
Reply = tuple[Any, Floats | None]  # for the first machine, and to be summed

_TOO_FINE = "too fine"


def open_here(kind: str, graph: ModelGraph, sample: Sample) -> Any:
    """`kind` is a backend's name, or "lattice"."""
    if kind == "lattice":
        return Tilted(Lattice(graph, sample))
    name: backends.BackendName = "numpy" if kind == "numpy" else "jax"
    return (load_discrete if graph.discrete else backends.load_here)(name, graph, sample)


@dataclass
class Share:
    """An ordinary backend, for some of the persons. A `rule` of None is the last one again."""

    backend: Any
    rule: Any = None  # a `Rule`, or a lattice's level
    latest: tuple[Floats, Evaluation] | None = None

    def evaluate(self, point: Floats, rule: Any, *options: Any) -> Reply:
        found = self.backend.evaluate(point, self._kept(rule), *options)
        self.latest = point, found
        n_nodes = self.backend.sizes[self.rule] if isinstance(self.rule, int) else None
        return n_nodes, np.append(found.log_likelihood, found.gradient)

    def posterior(self, point: Floats, rule: Any) -> Reply:
        if rule is not None or self.latest is None or not np.array_equal(point, self.latest[0]):
            self.evaluate(point, rule)
        assert self.latest is not None
        return self.latest[1].posterior, None

    def information(self, point: Floats, rule: Any, weights: ScoreWeights) -> Reply:
        found = self.backend.information(point, self._kept(rule), weights)
        if weights is None:
            return None, found.observed.ravel()
        return None, np.append(found.observed, found.score_sums)

    def score_products(self, point: Floats, rule: Any, weights: Floats) -> Reply:
        return None, self.backend.score_products(point, self._kept(rule), weights).ravel()

    def _kept(self, rule: Any) -> Any:
        if rule is not None:
            self.rule, self.latest = rule, None
        return self.rule


_ORDERS: dict[str, Callable[..., Reply]] = {
    method.__name__: method
    for method in (Share.evaluate, Share.posterior, Share.information, Share.score_products)
}


class Team:
    """The machines, as one of them sees them."""

    def __init__(self, link: Link) -> None:
        self.link, self.count = link, link.place.count
        self.thread = threading.get_ident()
        self.unused: deque[int] = deque()  # the keys of shares that may be forgotten
        self.passes = self.most_persons = 0  # of this machine
        self.kept_some = False  # whether the first has made some fits by itself
        self._shares: dict[int, Share] = {}
        self.speaking = threading.RLock()

    def greet(self, version: str) -> None:
        """All hear from all, so that all refuse together."""
        own = f"irtlang {version} (code {_digest()}) with JAX {metadata.version('jax')}".encode()
        heard = self.link.exchange(dict.fromkeys(range(self.count), own))[0]
        for rank, theirs in enumerate(heard):
            if theirs != heard[0]:
                first, other = (x.decode(errors="replace") for x in (heard[0], theirs))
                raise LinkError(
                    f"the machine of rank 0 has {first}, but that of rank {rank} has {other}",
                    "install the same versions on every machine",
                )

    def ask(self, key: int, orders: Iterable[Order]) -> tuple[list[Any], Floats]:
        """Gives each machine its order, and returns their answers and the sum of their sums."""
        with self.speaking:
            unused = [self.unused.popleft() for _ in range(len(self.unused))]
            each = ((unused, key, *order) for order in orders)
            own: Order = next(each)
            self.link.exchange({k: encode(order) for k, order in enumerate(each, 1)})
            answer, addend = self._obey(*own)
            parcels, total = self.link.exchange({}, addend)
        answers = [answer, *(decode(parcel) if parcel else None for parcel in parcels[1:])]
        if _TOO_FINE in answers:
            raise TooFine
        return answers, total

    def serve(self) -> str:
        """Obeys until the first machine says how its work ended."""
        answer = addend = None
        while True:
            parcel = self.link.exchange({} if answer is None else {0: encode(answer)}, addend)[0][0]
            order = decode(parcel) if parcel else None
            del parcel  # it may be as large as the share
            if isinstance(order, str):
                return order
            answer, addend = (None, None) if order is None else self._obey(*order)

    def dismiss(self, outcome: str) -> None:
        """A machine that is lost after the last pass takes nothing from the result."""
        with self.speaking, suppress(LinkError):
            self.link.exchange(dict.fromkeys(range(1, self.count), encode(outcome)))

    def close(self) -> None:
        self._shares.clear()
        self.link.close()

    def _obey(self, unused: Iterable[int], key: int, method: str, *arguments: Any) -> Reply:
        for old in unused:
            self._shares.pop(old, None)
        if method == "open":
            self._shares[key] = Share(open_here(*arguments))
            self.most_persons = max(self.most_persons, len(arguments[-1]))
            return None, None
        self.passes += method != "posterior"
        try:
            return _ORDERS[method](self._shares[key], *arguments)
        except TooFine:
            return _TOO_FINE, None


def _digest() -> str:
    """Of the code that the sums depend on: two checkouts can differ under one version number."""
    folders = (Path(module.__file__ or "").parent for module in (backends, model))
    sources = (path.read_bytes() for folder in folders for path in sorted(folder.rglob("*.py")))
    return hashlib.sha256(b"".join(sources)).hexdigest()[:8]
