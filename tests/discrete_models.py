"""Small graphs with classes or skills, built without the language, and responses for them."""

import itertools
from dataclasses import replace

import numpy as np
from scipy import sparse

from irtlang.families import LINKS
from irtlang.families.categorical import IDENTITY
from irtlang.families.partial_credit import MULTINOMIAL
from irtlang.graph.latent.discrete import Block, Discrete
from irtlang.graph.latent.profiles import allowed_profiles, linked_skills, merged
from irtlang.graph.latent.space import NO_DIMENSIONS, Latent
from irtlang.graph.latent.structures import Logits, Shares, Skills
from irtlang.graph.model import Cells, ModelGraph
from irtlang.graph.parameters import Key, Parameter
from irtlang.graph.sample import Sample
from irtlang.model.constraints.equations import Equation, solve


class Builder:
    def __init__(self):
        self.index, self.equations, self.versions = {}, [], []

    def parameter(self, role, kind, *levels, group=None):
        parameter = Parameter(Key(kind, tuple(map(str, levels)), group), role)
        return self.index.setdefault(parameter, len(self.index))

    def total(self, parameters, value):
        self.equations.append(Equation(dict.fromkeys(parameters, 1.0), value))

    def version(self, link, predictors):
        """A predictor lists its terms, each as {parameter: weight}, with None for a constant."""
        self.versions.append((link, predictors))
        return len(self.versions) - 1

    def shares(self, count, n_groups):
        index = [
            [self.parameter("share", "share", t, group=str(g)) for t in range(count)]
            for g in range(n_groups)
        ]
        for row in index:
            self.total(row, 1.0)
        return Shares(np.array(index))

    def graph(self, space, latent=NO_DIMENSIONS):
        link, predictors = zip(*self.versions)
        constant = np.zeros((len(link), max(map(len, predictors)), 1 + latent.n_dimensions))
        design = sparse.lil_array((constant.size, len(self.index)))
        for v, own in enumerate(predictors):
            for w, terms in enumerate(own):
                for f, term in enumerate(terms):
                    constant[v, w, f] = term.get(None, 0.0)
                    for i in term.keys() - {None}:
                        design[np.ravel_multi_index((v, w, f), constant.shape), i] = term[i]
        sizes = np.array([len(own) + 1 for own in predictors])
        cells = Cells(np.array([LINKS.index(x) for x in link]), sizes, constant, design.tocsr())
        constraints = solve(tuple(self.index), self.equations).constraints
        return ModelGraph(tuple(self.index), cells, replace(latent, discrete=space), constraints)


def class_graph(sizes, n_classes, family=None, n_groups=1, n_covariates=0):
    """Items with these numbers of categories. `family` is None, `rasch` or `gpcm`."""
    b, latent = Builder(), NO_DIMENSIONS
    classes = [f"class{c + 1}" for c in range(n_classes)]

    def version(i, group):
        if family is None:
            p = [b.parameter("probability", "prob", i, k, group=group) for k in range(sizes[i])]
            b.total(p, 1.0)
            return b.version(IDENTITY, [[{own: 1.0}] for own in p[1:]])
        steps = [b.parameter("location", "item", i, k, group=group) for k in range(1, sizes[i])]
        slope = b.parameter("slope", "slope", i, group=group) if family == "gpcm" else None
        terms = [[dict.fromkeys(steps[:k], -1.0), {slope: k}] for k in range(1, sizes[i])]
        return b.version(MULTINOMIAL, terms)

    versions = np.array([[version(i, c) for c in classes] for i in range(len(sizes))])
    if family:
        means = [b.parameter("mean", "mean", group=c) for c in classes]
        variances = [b.parameter("variance", "variance", group=c) for c in classes]
        for mean, variance in zip(means, variances):
            b.total([mean], 0.0)
            if family == "gpcm":
                b.total([variance], 1.0)
        latent = Latent(np.reshape(means, (-1, 1, 1)), np.reshape(variances, (-1, 1, 1)))
    if n_covariates:
        index = [
            [-1, *(b.parameter("effect", "logit", x, group=c) for c in classes[1:])]
            for x in range(1 + n_covariates)
        ]
        structure = Logits(np.array(index))
    else:
        structure = b.shares(n_classes, n_groups)
    return b.graph(Discrete((Block(np.arange(len(sizes)), versions, structure),)), latent)


def skill_graph(q, families, structure="saturated", prerequisites=(), n_groups=1):
    """`q` is (items, skills), and the `families` are used in turn."""
    b, q, rising, blocks = Builder(), np.array(q, bool), [], []

    def version(i, family, held):
        if family in ("dina", "dino"):
            if all(held) if family == "dina" else any(held):
                return IDENTITY, {None: 1.0, b.parameter("probability", "slip", i): -1.0}
            return IDENTITY, {b.parameter("probability", "guess", i): 1.0}
        if family == "gdina":
            digits = "".join(str(int(x)) for x in held)
            return IDENTITY, {b.parameter("probability", "prob", i, digits): 1.0}
        had = np.flatnonzero(held).tolist()
        orders = range(2 if family == "acdm" else len(had) + 1)
        sets = [s for order in orders for s in itertools.combinations(had, order)]
        effects = {b.parameter("effect", "effect", i, *s): 1.0 for s in sets}
        return IDENTITY if family == "acdm" else MULTINOMIAL, effects

    def item(i, needed):
        family, known, of_pattern = families[i % len(families)], {}, {}
        for held in sorted(set(map(tuple, needed.tolist()))):
            link, terms = version(i, family, held)
            if tuple(terms) not in known:
                known[tuple(terms)] = b.version(link, [[terms]])
            of_pattern[held] = known[tuple(terms)]
        for low, high in itertools.permutations(of_pattern, 2) if family == "lcdm" else ():
            if np.less_equal(low, high).all():
                rising.append((of_pattern[low], of_pattern[high]))
        return [of_pattern[tuple(held)] for held in needed.tolist()]

    def by_skill(role, kind, skills):
        rows = [[b.parameter(role, kind, k, group=str(g)) for k in skills] for g in range(n_groups)]
        return np.array(rows)

    together = structure == "saturated"
    for skills in [np.arange(q.shape[1])] if together else linked_skills(q, prerequisites):
        profiles = allowed_profiles(skills, prerequisites, 4096)
        cells, state = np.flatnonzero(q[:, skills].any(axis=1)), None
        versions = np.array([item(i, profiles[:, q[i, skills]]) for i in cells])
        if together:
            versions, state = merged(versions)
            own = b.shares(versions.shape[1], n_groups)
        elif structure == "independent":
            own = Skills(by_skill("probability", "prevalence", skills))
        else:
            own = Skills(by_skill("location", "level", skills), by_skill("slope", "slope", skills))
        blocks.append(Block(cells, versions, own, skills, profiles, state))
    pairs = np.array(rising, int).reshape(-1, 2)
    return b.graph(Discrete(tuple(blocks), pairs, tuple(prerequisites)))


def sample_of(graph, categories, weights=None, group=None, covariates=None):
    """`categories` is (persons, cells), with -1 for no response."""
    n = len(categories)
    group = np.zeros(n, int) if group is None else group
    return Sample(
        sparse.csr_array((np.asarray(categories) + 1).astype(np.int8)),
        graph.cells.width,
        np.ones(n) if weights is None else weights,
        group,
        int(group.max()) + 1,
        np.zeros((n, 0)) if covariates is None else covariates,
    )
