"""Sound tests on which a person's items depend on their ability. It shares no code with irtlang."""

import numpy as np
import pandas as pd
from scipy.special import expit


def _chances(theta, locations, slopes=1.0, guess=0.0):
    return guess + (1 - guess) * expit(slopes * (np.asarray(theta)[:, None] - locations))


def _answers(rng, theta, locations, spread=0.0, guess=0.0):
    """Everyone's answer to every item, and the slopes, whose logarithms have the SD `spread`."""
    slopes = np.exp(spread * rng.normal(size=len(locations)))
    chances = _chances(theta, locations, slopes, guess)
    return 1.0 * (rng.random(chances.shape) < chances), slopes


def _frame(right, given):
    names = [f"q{i + 1}" for i in range(right.shape[1])]
    return pd.DataFrame(np.where(given, right, np.nan), columns=names)


def adaptive(rng, theta, n_items=60, length=20, among=5, reversed_item=None, **kind):
    """Each next item is one of the `among` that lie nearest to the EAP so far.

    The `reversed_item` is scored the wrong way while the test runs.
    """
    locations, nodes = np.linspace(-2.2, 2.2, n_items), np.linspace(-5, 5, 41)
    right, slopes = _answers(rng, theta, locations, **kind)
    if reversed_item is not None:
        right[:, reversed_item] = 1 - right[:, reversed_item]
    table = _chances(nodes, locations, slopes, kind.get("guess", 0.0)).T
    posterior, everyone = np.tile(np.exp(-(nodes**2) / 2), (len(theta), 1)), np.arange(len(theta))
    given = np.zeros(right.shape, bool)
    for _ in range(length):
        eap = posterior @ nodes / posterior.sum(axis=1)
        nearest = np.where(given, np.inf, abs(eap[:, None] - locations)).argsort(axis=1)
        item = nearest[everyone, rng.integers(among, size=len(theta))]
        given[everyone, item] = True
        posterior *= np.where(right[everyone, item, None], table[item], 1 - table[item])
    return _frame(right, given)


def multistage(rng, theta, size=10, n_paths=2, **kind):
    """The total on a first module of `size` items decides which second module follows."""
    centres = np.append(0.0, np.linspace(-1, 1, n_paths))
    locations = (centres[:, None] + np.linspace(-1, 1, size)).ravel()
    right = _answers(rng, theta, locations, **kind)[0]
    path = 1 + right[:, :size].sum(axis=1) * n_paths // (size + 1)
    module = np.arange(len(locations)) // size
    return _frame(right, (module == 0) | (module == path[:, None]))


def targeted(rng, theta, n_forms=3, size=8, noise=0.5, **kind):
    """Overlapping forms of rising difficulty, given by an earlier result or a grade, in `form`."""
    earlier = theta + noise * rng.normal(size=len(theta))
    form = earlier.argsort().argsort() * n_forms // len(theta)
    locations = np.linspace(-2, 2, size * (n_forms + 1)) * np.std(theta)
    block = np.arange(len(locations)) // size - form[:, None]
    right = _answers(rng, theta, locations, **kind)[0]
    return _frame(right, (block == 0) | (block == 1)).assign(form=form)


def with_options(rng, data):
    """The items as multiple choice, with `a` right and the wrong answers spread over b, c and d."""
    items = data.filter(regex=r"^q\d")
    codes = np.where(items == 1, "a", rng.choice([*"bcd"], items.shape))
    return data.assign(**pd.DataFrame(codes, items.index, items.columns).where(items.notna()))
