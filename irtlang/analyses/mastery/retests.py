"""How far reported mastery can be trusted: from the posteriors, and from simulated retests.

Persons are taken in batches and only their cross tables are kept, so memory does not grow with
the number of simulated students.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from irtlang.analyses.mastery.agreement import correct_rate, kappa
from irtlang.graph.arrays import Flags, Floats, Ints, batches
from irtlang.graph.latent.discrete import Block
from irtlang.graph.model import ModelGraph
from irtlang.graph.sample import Sample
from irtlang.progress import Countdown
from irtlang.scoring.drawing import draw_posterior_states, draw_responses
from irtlang.scoring.states import Classification, classify

_VALUES_AT_A_TIME = 8_000_000  # enough for `classify` to choose the compiled backend


@dataclass(frozen=True)
class Assessment:
    """A diagnostic model at its estimates, and the persons who took the test."""

    graph: ModelGraph
    point: Floats
    sample: Sample
    needs: Flags  # (cells, skills)
    threshold: float
    on_evidence: bool  # as in `Diagnosis`

    @cached_property
    def blocks(self) -> Sequence[Block]:
        assert self.graph.discrete is not None
        return self.graph.discrete.blocks

    def batches(self, count: int) -> Iterator[slice]:
        profiles = sum(len(np.asarray(block.profiles)) for block in self.blocks)
        return batches(count, int(_VALUES_AT_A_TIME / (self.sample.lengths.mean() + profiles)))

    def measured(self, sample: Sample) -> Flags:
        """(persons, skills): whether they answered any item that needs the skill."""
        return np.asarray((sample.responses.astype(bool) @ sparse.csr_array(self.needs)).toarray())

    def reported(self, sample: Sample) -> Flags:
        """(persons, skills): the mastery that would be reported for these responses."""
        return self.mastered(
            classify(self.graph, sample, self.point, likeliest=False, states=False)
        )

    def mastered(self, classification: Classification) -> Flags:
        return (
            classification.shown if self.on_evidence else classification.mastery
        ) >= self.threshold


@dataclass(frozen=True, slots=True)
class ExpectedAccuracy:
    """What the posteriors say. A skill's figures are of the persons who were measured on it."""

    reported: Flags  # (persons, skills)
    n_measured: Floats  # (skills,)
    against_truth: Floats  # (skills, 2, 2): the reported status by the true one
    likeliest_against_truth: Floats  # the same for the status in the likeliest profile
    twice: Floats  # the same for two independent draws from each posterior
    pattern_accuracy: float


def expected(assessment: Assessment, counts: Floats) -> ExpectedAccuracy:
    """The accuracy that the posteriors imply.

    `counts` says how many persons each one stands for in `n_measured`.
    """
    everyone, n_skills = assessment.sample, assessment.needs.shape[1]
    reported = np.empty((len(everyone), n_skills), bool)
    tables, n_measured, right = np.zeros((3, n_skills, 2, 2)), np.zeros(n_skills), 0.0
    for batch in assessment.batches(len(everyone)):
        sample = everyone.take(np.arange(batch.start, batch.stop))
        classification = classify(assessment.graph, sample, assessment.point, states=False)
        assert (
            classification.likeliest is not None
            and classification.likeliest_probability is not None
        )
        p, likeliest = classification.mastery, np.empty_like(classification.mastery)
        for block, states in zip(assessment.blocks, classification.likeliest.T):
            likeliest[:, block.skills] = block.mastery[states]
        reported[batch], measured = assessment.mastered(classification), assessment.measured(sample)
        truth = np.stack([1 - p, p]) * (measured * sample.weights[:, None])
        for table, status in zip(tables, (1.0 * reported[batch], likeliest, p)):
            table += np.einsum("apk,bpk->kab", np.stack([1 - status, status]), truth)
        n_measured += counts[batch] @ measured
        right += float(sample.weights @ classification.likeliest_probability)
    by_threshold, by_profile, twice = tables
    share = right / float(everyone.weights.sum())
    return ExpectedAccuracy(reported, n_measured, by_threshold, by_profile, twice, share)


@dataclass(frozen=True, slots=True)
class Retests:
    """Cross tables of the skills mastered in each set of skills: the original by the retest."""

    from_status: list[Floats]  # the reported status is taken to be true
    from_posterior: list[Floats]  # the true status is drawn from the student's posterior
    # Over the skills of the last set, the students' own agreement and kappa `from_status`:
    student_agreement: float
    student_kappa: float
    share_with_kappa: float


def retests(
    assessment: Assessment,
    reported: Flags,
    sets: Flags,
    students: int,
    seed: int,
    say: Callable[[str], None],
) -> Retests:
    """Simulates a retest of `students` who are drawn from the sample.

    `sets` is (sets, skills). A student counts for a set if measured on any of its skills.
    """
    rng, everyone = np.random.default_rng(seed), assessment.sample
    members, sizes = sparse.csr_array(sets.astype(np.int16)), sets.sum(axis=1) + 1
    tables = [[np.zeros((size, size)) for size in sizes] for _ in range(2)]
    totals, counts, countdown = np.zeros(2), np.zeros(2), Countdown()
    for batch in assessment.batches(students):
        say(f"simulating student {countdown.step(batch.start + 1, students)}")
        size = batch.stop - batch.start
        drawn = rng.choice(len(everyone), size, p=everyone.weights / everyone.weights.sum())
        sample, original = everyone.take(drawn), reported[drawn]
        measured = assessment.measured(sample)
        truths = (
            np.column_stack([_state_of(b, original[:, b.skills]) for b in assessment.blocks]),
            draw_posterior_states(assessment.graph, sample, assessment.point, rng),
        )
        retested = [_retest(assessment, sample, states, rng) for states in truths]
        counted, before = members @ measured.T > 0, members @ original.T
        for of_sets, status in zip(tables, retested):
            for table, who, x, y in zip(of_sets, counted, before, members @ status.T):
                pairs = x[who].astype(int) * len(table) + y[who]
                table += np.bincount(pairs, minlength=table.size).reshape(table.shape)
        figures = _of_students(original, retested[0], measured & sets[-1])
        totals += np.nansum(figures, axis=1)
        counts += np.isfinite(figures).sum(axis=1)
    agreement, student_kappa = (totals / np.where(counts > 0, counts, np.nan)).tolist()
    return Retests(tables[0], tables[1], agreement, student_kappa, counts[1] / max(counts[0], 1))


def _state_of(block: Block, status: Flags) -> Ints:
    """The state of the nearest allowed profile, which is the status itself but for rounding."""
    assert block.profiles is not None
    signs = np.where(block.profiles, np.float32(1), np.float32(-1))
    profile = (np.where(status, np.float32(1), np.float32(-1)) @ signs.T).argmax(axis=1)
    return np.asarray(profile if block.state is None else block.state[profile])


def _retest(
    assessment: Assessment, sample: Sample, states: Ints, rng: np.random.Generator
) -> Flags:
    responses = draw_responses(
        assessment.graph, assessment.point, states, None, sample.responses, rng
    )
    return assessment.reported(replace(sample, responses=responses))


def _of_students(original: Flags, retested: Flags, counted: Flags) -> Floats:
    """(2, students): each one's agreement and kappa over the skills that count."""
    cells = [
        (counted & x & y).sum(axis=1) for x in (~original, original) for y in (~retested, retested)
    ]
    tables = np.stack(cells, axis=1).reshape(-1, 2, 2).astype(float)
    return np.stack([correct_rate(tables), kappa(tables)])
