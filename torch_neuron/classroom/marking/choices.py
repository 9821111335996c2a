"""The open questions of reading a sheet, such as whether w1 is the old weight or the new one."""

from collections.abc import Mapping, Sequence
from typing import TypeVar

Option = TypeVar("Option")


class Choices:
    """One way to read a sheet. Each question has its first answer unless `answers` says otherwise.

    `asked` collects the questions that came up. For each answer it holds the number of steps that
    the answer must put right before it is believed.
    """

    def __init__(self, answers: Mapping[str, int] | None = None) -> None:
        self.answers = dict(answers or {})
        self.asked: dict[str, list[int]] = {}
        self.recent: set[str] = set()  # The questions since the caller last cleared this.

    def choose(
        self, question: str, options: Sequence[Option], evidence: Sequence[int] | None = None
    ) -> Option:
        if len(options) > 1:
            self.asked[question] = list(evidence or [1] * len(options))
            self.recent.add(question)
        return options[min(self.answers.get(question, 0), len(options) - 1)]

    @property
    def identity(self) -> frozenset[tuple[str, int]]:
        """What two equal ways of reading share."""
        return frozenset((question, answer) for question, answer in self.answers.items() if answer)

    def but(self, question: str, answer: int) -> "Choices":
        return Choices(self.answers | {question: answer})
