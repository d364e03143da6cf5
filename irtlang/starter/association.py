"""How columns go together in the sample. Scores are (persons, items), with NaN for no response."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from irtlang.graph.arrays import Flags, Floats

CLEAR = 3.0  # standard errors
DERIVED = 0.8  # the correlation with the items from which a column is a score made of them
PAIRED = 0.3  # the correlation from which two columns alone are a test
_FEWEST = 10  # persons from whom a correlation is taken


def standardised(scores: Floats) -> Floats:
    """The z-scores, with 0 for no response and throughout a column that does not vary."""
    seen = ~np.isnan(scores)
    count = np.maximum(seen.sum(axis=0), 1)
    centred = np.where(seen, scores - np.nansum(scores, axis=0) / count, 0.0)
    return np.asarray(centred / np.maximum(np.sqrt((centred**2).sum(axis=0) / count), 1e-6))


def correlations(scores: Floats) -> tuple[Floats, Floats]:
    """The correlation of each pair of different items, and its persons; 0 where they are few."""
    z, seen = standardised(scores), (~np.isnan(scores)).astype(float)
    count = seen.T @ seen
    count[count < _FEWEST] = 0
    np.fill_diagonal(count, 0)
    return np.where(count > 0, z.T @ z / np.maximum(count, 1), 0.0), count


def coherence(scores: Floats, first: int | None = None) -> tuple[float, bool]:
    """The mean squared correlation beyond chance, and whether there clearly is any.

    With `first`, only of the pairs that hold one of the first so many items.
    """
    r, count = correlations(scores)
    varies = standardised(scores).any(axis=0)
    pairs = np.triu((count > 0) & np.outer(varies, varies))[:first]
    r, count = r[:first][pairs], count[:first][pairs]
    excess = float((count * r**2 - 1).sum())  # each term is χ²(1) - 1
    return excess / max(count.sum(), 1), excess > CLEAR * np.sqrt(2 * max(len(r), 1))


def are_related(scores: Floats) -> Flags:
    """The items that clearly correlate with any other, whatever it is that they share."""
    r, count = correlations(scores)
    return np.asarray((np.abs(r) * np.sqrt(count) > CLEAR).any(axis=1))


def trait_correlations(sets: Sequence[Floats]) -> tuple[Floats, Floats]:
    """The correlations of what these sets of items measure, free of error, and their errors."""
    r, count = correlations(np.hstack(sets))
    sizes = np.array([scores.shape[1] for scores in sets])
    member = np.repeat(np.eye(len(sets)), sizes, axis=0)
    pairs = np.maximum(member.T @ count @ member, 1e-9)
    mean = member.T @ (r * count) @ member / pairs
    # A set that barely hangs together must not seem close to the others for that very reason.
    within = np.maximum(np.diag(mean), max(mean[0, 0] / 2, 1e-9))
    spread = (1 + (sizes - 1) * within) / within
    traits = mean / np.sqrt(np.outer(within, within))
    np.fill_diagonal(traits, 1)
    return traits, np.sqrt(np.outer(spread, spread) / pairs)


def directions(scores: Floats) -> Floats:
    """The sign of each item: -1 for those that run against the majority."""
    r = correlations(scores)[0]
    loadings = np.linalg.eigh(r)[1][:, -1]
    signs = np.sign(np.where(np.abs(loadings) > 0.2 * np.abs(loadings).mean(), loadings, 0.0))
    signs *= np.sign(signs.sum()) or signs[np.flatnonzero(signs)[0]]
    return np.where(r @ np.where(signs < 0, -1.0, 1.0) < 0, -1.0, 1.0)


def rest_scores(scores: Floats) -> Floats:
    """Each person's standing on the other items, standardised among those who answered one."""
    z, seen = standardised(scores), ~np.isnan(scores)
    others = seen.sum(axis=1, keepdims=True) - 1
    rest = (z.sum(axis=1, keepdims=True) - z) / np.maximum(others, 1)
    return standardised(np.where(seen & (others > 0), rest, np.nan))


def item_rest(scores: Floats, turning: bool = True) -> tuple[Floats, Floats]:
    """Each item's correlation with the others, and its error.

    Those that run against the majority are turned, or without `turning` passed over.
    """
    signs, count = directions(scores), np.maximum((~np.isnan(scores)).sum(axis=0), 1)
    products = standardised(scores) * rest_scores(scores * (signs if turning else signs > 0))
    return products.sum(axis=0) / count, 1 / np.sqrt(count)


def are_weak(r: Floats, error: Floats) -> Flags:
    """Which item-rest correlations are far below the usual. A constant item's 0 does not count."""
    size = np.abs(r)
    usual = float(np.median(size[size > 0])) if size.any() else 0.0
    return (size > 0) & (size < 0.5 * usual) & (size < usual - 2 * error)


def are_typical(r: Floats) -> Flags:
    """Which item-rest correlations are neither far below the usual, nor as high as a total's."""
    return (r > 0.7 * float(np.median(np.abs(r)))) & (r < DERIVED)


def has_second_trait(scores: Floats) -> bool:
    """Whether a second eigenvalue stands out, among the items that nearly all answered."""
    scores = scores[:, np.isnan(scores).mean(axis=0) < 0.2]
    if scores.shape[1] < 4:
        return False
    *_, second, first = np.linalg.eigvalsh(correlations(scores)[0])
    return bool(second > max(first / 5, CLEAR * np.sqrt(scores.shape[1] / len(scores))))


@dataclass(frozen=True, slots=True)
class Key:
    options: Floats  # the likeliest right answer of each item
    certain: Flags


def likeliest_key(answers: Floats, scored: Floats) -> Key:
    """The option whose choosers do best on the other items, `scored` ones among them.

    It is certain only where it alone draws able persons, and most of the ablest choose it.
    """
    options = np.unique(answers[~np.isnan(answers)])
    chosen = answers == options[:, None, None]  # (options, persons, items)
    count = chosen.sum(axis=1)
    best, items = count.argmax(axis=0), np.arange(answers.shape[1])
    for _ in range(4):
        rest = rest_scores(np.hstack([marked(answers, options[best]), scored]))[:, items]
        pull = np.einsum("opi,pi->oi", chosen, rest) / np.sqrt(np.maximum(count, 1))
        best = np.where(count > 0, pull, -np.inf).argmax(axis=0)
    ordered = np.sort(np.vstack([pull, np.zeros(len(items))]), axis=0)
    ablest = (chosen & (rest > 0.7)).sum(axis=1).argmax(axis=0)
    share = count[best, items] / np.maximum(count.sum(axis=0), 1)
    stands_out = ordered[-1] > CLEAR * np.sqrt(1 - share)
    return Key(options[best], stands_out & (ordered[-2] < CLEAR / 2) & (ablest == best))


def marked(answers: Floats, key: Floats) -> Floats:
    return np.where(np.isnan(answers), np.nan, answers == key)


def determines(first: Floats, second: Floats) -> bool:
    """Whether `second` is a recoding of `first`, on evidence that chance would not give."""
    both = ~np.isnan(first + second)
    sizes = np.unique(second[both], return_counts=True)[1]
    if both.sum() < 3 * _FEWEST or both.sum() - sizes.max() < _FEWEST:
        return False
    return len(np.unique(first[both] * 1e4 + second[both])) == len(np.unique(first[both]))


def sums(scores: Floats) -> Flags:
    """The columns that earlier ones give exactly, with gaps counted as 0 or passed over."""
    is_sum = np.zeros(scores.shape[1], bool)
    for rows in (np.nan_to_num(scores), scores[~np.isnan(scores).any(axis=1)]):
        if len(rows) < len(is_sum) + 2 * _FEWEST:
            continue
        evident = (rows != np.median(rows, axis=0)).sum(axis=0) >= 2 * _FEWEST
        z = standardised(rows)
        # The pivots of Cholesky's factor are the variances that earlier columns leave over.
        left = np.diag(np.linalg.cholesky(z.T @ z / len(z) + 1e-9 * np.eye(len(is_sum)))) ** 2
        is_sum |= evident & (left < 1e-5)
    return is_sum


def summands(total: Floats, scores: Floats) -> Flags:
    """The columns of which `total` is exactly a weighted sum, with gaps counted as 0."""
    known = ~np.isnan(total)
    rows, total = np.nan_to_num(scores[known]), total[known]
    if len(rows) < scores.shape[1] + _FEWEST / 2:
        return np.zeros(scores.shape[1], bool)
    weights = np.linalg.lstsq(rows, total)[0]
    is_exact = np.abs(rows @ weights - total).max() < 0.01 * total.std()
    return np.asarray((weights > 0.01 * weights.max()) & is_exact)
