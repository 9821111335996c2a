"""The imagined students who redo a sheet: their habits, their coins, and who of them goes on.

Each attribute has an entry for every student, and those of one habit stand together.
"""

import numpy as np

from torch_neuron.classroom.digits import on_paper
from torch_neuron.classroom.marking.habits import Habit
from torch_neuron.tensors import Array

ERRATIC = 16  # So many times more students follow a habit that tosses a coin at every cell.


class Students:
    def __init__(self, habits: list[Habit], each: int) -> None:
        self.habits = habits
        sizes = [each * ERRATIC if habit.is_erratic else each for habit in habits]
        self.habit_of = np.repeat(np.arange(len(sizes)), sizes)
        self.firsts = np.cumsum([0, *sizes[:-1]])
        self.count = len(self.habit_of)
        self.ranks = np.arange(self.count) - self.firsts[self.habit_of]  # Within the habit.
        self.is_first = self.ranks == 0
        ends = self.firsts + sizes
        self.erratic = [
            slice(self.firsts[i], ends[i]) for i, h in enumerate(habits) if h.is_erratic
        ]

        traits = np.array(habits, float)[self.habit_of].T.copy()
        self.trust, self.places, self.carry = traits[:3]
        self.subtracts, self.rounds_parts = traits[3:] > 0
        self.rounds = self.places >= 0
        self.scale = 10.0**self.places
        self.coins = np.random.default_rng(0)
        self.totals = np.zeros(len(habits), int)  # The slips so far, by habit.

    def trusts(self, values: int) -> Array:
        """For so many values, whether each student uses it as it is written or rounded."""
        return np.asarray(self.coins.random((values, self.count)) < self.trust)

    def toss(self) -> Array:
        """A coin for each student. The first of a habit wins its ties, and always gets heads."""
        return np.asarray((self.coins.random(self.count) < 0.5) | self.is_first)

    def rounded(self, values: Array) -> Array:
        """Values (..., students), as each student would round them."""
        return np.asarray(on_paper(values * self.scale, 0, self.carry) / self.scale)

    def select(self, slips: Array) -> Array:
        """Who stands in each place next: within a habit, those who found the fewest `slips`."""
        fewest = np.minimum.reduceat(slips, self.firsts)
        self.totals += fewest
        is_best = slips == fewest[self.habit_of]
        counts = np.add.reduceat(is_best, self.firsts)
        starts = np.cumsum(counts) - counts
        picks = starts[self.habit_of] + self.ranks % counts[self.habit_of]
        return np.asarray(np.flatnonzero(is_best)[picks])

    def share_fitting(self, values: Array, wrong: Array) -> None:
        """Let erratic students take a weight's value from a fellow for whom it fits.

        Nobody tosses the right coins for twenty weights at once, but for each weight someone does.
        """
        for group in self.erratic:
            misses = wrong[:, group]
            for cell in np.flatnonzero(misses.any(1) & ~misses.all(1)):
                own = values[cell, group]
                fitting = own[~misses[cell]]
                own[misses[cell]] = fitting[np.arange(len(own) - len(fitting)) % len(fitting)]
                misses[cell] = False

    @property
    def best_habits(self) -> list[Habit]:
        return [self.habits[i] for i in np.flatnonzero(self.totals == self.totals.min())]

    @property
    def best(self) -> int:
        return int(self.firsts[self.totals.argmin()])
