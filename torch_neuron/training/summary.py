"""Says in words why a run stopped, and what to try next."""

from typing import Any, NamedTuple

from torch_neuron.activations import ACTIVATIONS
from torch_neuron.checks import counted
from torch_neuron.rules import RULES
from torch_neuron.settings import Settings
from torch_neuron.training.history import Scores


class Suggestion(NamedTuple):
    """One thing to try."""

    words: str
    settings: dict[str, Any]  # The settings of `fit` that follow it. Empty if it is not a setting.


SCALE_INPUTS = Suggestion("scaled inputs", {})


class Summary(NamedTuple):
    stop: str
    epochs: int
    settings: Settings
    scores: Scores | None
    first_loss: float | None
    overshot: bool  # Some epoch's loss was far above any that the starting weights could have.
    clean: bool  # The last epoch made no update.
    activation: str  # That of the last layer.
    has_hidden: bool

    @property
    def verdict(self) -> str:
        after = f"after {counted(self.epochs, 'epoch')}"
        short = ", short of the minimum" if self._is_lbfgs else ""
        return {
            "converged": f"Converged {after}: {self._why_converged}.",
            "cycling": f"Cycling {after}: the weights came back to an earlier state, and "
            "some rows still need updates.",
            "saturated": f"Saturated {after}: δ is tiny because an output is stuck on the "
            "wrong side.",
            "plateau": f"Stopped {after}: the last {self.settings.patience} did no better on "
            "the validation rows.",
            "max_epochs": f"Stopped {after}, the most allowed (max_epochs){short}.",
            "stalled": f"Stalled {after}: no step lowers the loss, though it is not level there.",
            "diverged": f"Diverged in epoch {self.epochs + 1:,}: the weights grow without "
            "bound. The neuron keeps its last good weights.",
            "interrupted": f"Interrupted {after}.",
        }[self.stop]

    @property
    def _why_converged(self) -> str:
        goal, goal_on = self.settings.goal, self.settings.goal_on
        if self._is_lbfgs and not self._goal_is_met:
            return "the loss is at a minimum"
        if goal is None or self.clean:
            return "no row needs an update"
        measure = {"loss": "the loss", "error": "every error", "delta": "every δ"}[goal_on]
        return f"{measure} is under the goal of {goal:g}"

    @property
    def _is_lbfgs(self) -> bool:
        return self.settings.optimizer == "lbfgs"

    @property
    def _goal_is_met(self) -> bool:
        if self.settings.goal is None or self.scores is None:
            return False
        return bool(getattr(self.scores, self.settings.goal_on) <= self.settings.goal)

    @property
    def advice(self) -> str:
        """The finding and the suggestions as sentences."""
        finding, suggestions = self.diagnosis()
        sentences = [finding] if finding else []
        if suggestions:
            *others, last = (suggestion.words for suggestion in suggestions)
            sentences.append(f"Try {', '.join(others)} or {last}." if others else f"Try {last}.")
        if self.may_be_inseparable:
            sentences.append(
                "separability(inputs, targets) or `torch-neuron separable` tells whether any "
                "line fits."
            )
        return " ".join(sentences)

    @property
    def may_be_inseparable(self) -> bool:
        """Whether one layer has ended with some rows right and some wrong."""
        scores = self.scores
        if self.has_hidden or scores is None or not scores.mistakes or not scores.accuracy:
            return False
        learned = self.epochs > 0 and not self.loss_rose and self._has_minimum
        return self.stop == "cycling" or (self.stop == "max_epochs" and learned)

    @property
    def loss_rose(self) -> bool:
        if self.scores is None or self.first_loss is None or not self._has_minimum:
            return False
        mistake_driven = RULES[str(self.settings.rule)].mistake_driven
        return not mistake_driven and (self.overshot or self.scores.loss > 2 * self.first_loss)

    @property
    def _has_minimum(self) -> bool:
        return RULES[str(self.settings.rule)].has_minimum

    def diagnosis(self) -> tuple[str, list[Suggestion]]:
        """What was found, if the verdict does not say it, and what may help."""
        settings, scores = self.settings, self.scores
        lower_lr = Suggestion("a lower lr", {"lr": settings.lr / 10})
        calmer = [lower_lr, SCALE_INPUTS]
        if settings.momentum:
            calmer.insert(1, Suggestion("less momentum", {"momentum": settings.momentum / 2}))
        keep_best = []
        if settings.keep != "best":
            keep_best = [Suggestion("keep='best' to get the best epoch", {"keep": "best"})]

        if self.stop == "interrupted":
            return "Resume the run to carry on from there.", []
        if self._is_lbfgs and self.stop != "plateau":
            return self._after_lbfgs()
        if self.stop == "diverged":
            return "", calmer
        if self.stop == "saturated":
            suggestions = [Suggestion("smaller starting weights", {}), SCALE_INPUTS, lower_lr]
            if ACTIVATIONS[self.activation].probability:
                suggestions.append(Suggestion("rule 'logistic'", {"rule": "logistic"}))
            return "", suggestions
        if self.stop == "cycling":
            return "More epochs cannot help.", keep_best
        if self.stop == "plateau":
            return "", keep_best
        if scores is not None and self.stop == "converged":
            return self._after_convergence(scores)
        if scores is None or not self.epochs or not self._has_minimum:
            return "", []
        if self.loss_rose:
            return "The loss rose.", calmer
        return self._after_all_epochs(scores)

    def _after_lbfgs(self) -> tuple[str, list[Suggestion]]:
        settings = self.settings
        if self.stop == "max_epochs":
            return "", [Suggestion("more epochs", {"epochs": 2 * settings.epochs + 1})]
        if self.stop != "converged":
            sgd = Suggestion("optimizer 'sgd'", {"optimizer": "sgd"})
            return "", [Suggestion("other starting weights", {}), SCALE_INPUTS, sgd]
        if settings.goal is not None and not self._goal_is_met:
            return f"The goal of {settings.goal:g} is not met there.", []
        return "", []

    def _after_convergence(self, scores: Scores) -> tuple[str, list[Suggestion]]:
        goal = self.settings.goal
        if not scores.mistakes:
            return "", []
        if goal and not self.clean:
            lower_goal = Suggestion("a lower goal", {"goal": goal / 10})
            return "The goal lets some rows be wrong.", [lower_goal]
        return "A tie was lost to rounding after training.", [Suggestion("float64", {})]

    def _after_all_epochs(self, scores: Scores) -> tuple[str, list[Suggestion]]:
        settings = self.settings
        more_epochs = Suggestion("more epochs", {"epochs": 2 * settings.epochs + 1})
        if scores.mistakes:
            return "", [more_epochs, SCALE_INPUTS]
        if settings.goal is not None:
            higher_lr = Suggestion("a higher lr", {"lr": 2 * settings.lr})
            return "The goal is not met yet.", [more_epochs, higher_lr]
        if scores.mistakes == 0:
            return "Every row is right.", []
        return "", [more_epochs, Suggestion("a goal to stop sooner", {"goal": 2 * scores.loss})]
