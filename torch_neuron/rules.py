"""The learning rules: each one's δ, beside the loss whose slope along z is −δ.

Every rule moves the weights in the same way, dw = lr·δ·x. The rules differ only in the δ of the
last layer. So that one rule can stand in for another, each is given the same values:

    t       the target                  dy_dz   the slope of the output along z
    y       the output, f(gain·z)       gain    the steepness of the activation, usually 1
    z       net − threshold             m       the margin

The manual method uses δ. Autograd differentiates the loss and never sees δ, so each checks the
other. A new rule is one more entry in `RULES`.
"""

from collections.abc import Callable
from math import isinf
from typing import NamedTuple

from torch import Tensor, log_softmax, where
from torch.nn.functional import logsigmoid

from torch_neuron import checks
from torch_neuron.activations import ACTIVATIONS, Activation


def perceptron(t: Tensor, y: Tensor, z: Tensor, dy_dz: Tensor, gain: float, m: float) -> Tensor:
    """0 on a right row. On a wrong one it pushes z towards the target."""
    return t - y


def perceptron_loss(t: Tensor, y: Tensor, z: Tensor, gain: float, m: float) -> Tensor:
    """How far z lies on the wrong side of 0. It is 0 on a right row, where y = t."""
    return (y - t) * z


def margin(t: Tensor, y: Tensor, z: Tensor, dy_dz: Tensor, gain: float, m: float) -> Tensor:
    """Like the perceptron rule, but it pushes until z is more than m on the right side."""
    return where(t * z <= m, t, 0.0)


def hinge_loss(t: Tensor, y: Tensor, z: Tensor, gain: float, m: float) -> Tensor:
    """How far z falls short of lying m on the right side."""
    return where(t * z <= m, m - t * z, 0.0)


def delta(t: Tensor, y: Tensor, z: Tensor, dy_dz: Tensor, gain: float, m: float) -> Tensor:
    """The lecture's δ: the error times the slope of the activation."""
    return (t - y) * dy_dz


def delta_loss(t: Tensor, y: Tensor, z: Tensor, gain: float, m: float) -> Tensor:
    error = t - y
    return 0.5 * error * error


def adaline(t: Tensor, y: Tensor, z: Tensor, dy_dz: Tensor, gain: float, m: float) -> Tensor:
    """The error of z itself, before the activation."""
    return t - z


def adaline_loss(t: Tensor, y: Tensor, z: Tensor, gain: float, m: float) -> Tensor:
    error = t - z
    return 0.5 * error * error


def logistic(t: Tensor, y: Tensor, z: Tensor, dy_dz: Tensor, gain: float, m: float) -> Tensor:
    """The slope of the activation cancels against that of the cross-entropy."""
    return gain * (t - y)


def binary_cross_entropy(t: Tensor, y: Tensor, z: Tensor, gain: float, m: float) -> Tensor:
    """−t·log y − (1 − t)·log(1 − y), in a form that keeps its digits when y is near 0 or 1."""
    a = gain * z
    positive_part = (a + abs(a)) / 2  # This is max(a, 0).
    return positive_part - t * a - logsigmoid(abs(a))


def cross_entropy(t: Tensor, y: Tensor, z: Tensor, gain: float, m: float) -> Tensor:
    """−t·log y, for the y of a softmax."""
    return -t * log_softmax(gain * z, -1)


def hebb(t: Tensor, y: Tensor, z: Tensor, dy_dz: Tensor, gain: float, m: float) -> Tensor:
    """It strengthens the active inputs, whether or not the output was right."""
    return t


def hebb_loss(t: Tensor, y: Tensor, z: Tensor, gain: float, m: float) -> Tensor:
    return -t * z


Delta = Callable[[Tensor, Tensor, Tensor, Tensor, float, float], Tensor]
Loss = Callable[[Tensor, Tensor, Tensor, float, float], Tensor]


class Rule(NamedTuple):
    """An entry of `RULES`. A new one needs only the fields that have no default."""

    name: str
    delta: Delta
    loss: Loss
    suits: Callable[[Activation], bool]  # Whether it can train a neuron with this activation.
    reason: str  # Why it suits no other activation.
    delta_text: str = ""  # δ as a worked solution writes it.
    loss_text: str = ""  # The loss likewise.
    joint_loss: Loss | None = None  # Its loss under softmax or argmax, if it can train them.
    joint_loss_text: str = ""
    fits_z: bool = False  # It works on z, so it reads a step neuron's target of 0 as −1.
    mistake_driven: bool = False  # δ is 0 on a right row, so an epoch with no update ends the run.
    uses_slope: bool = False  # δ vanishes where the activation is flat.
    uses_margin: bool = False  # δ depends on m.
    unbounded: bool = False  # δ grows with z under any activation, so a long step can diverge.
    needs_targets: bool = True  # If it is False, the output stands in for a missing target.
    has_minimum: bool = True  # The loss does not fall without end.
    convex: bool = False  # The loss of a single layer is smooth and has one minimum.

    def can_train(self, activation: Activation) -> bool:
        if activation.joint and self.joint_loss is None:
            return False
        return self.suits(activation)

    @property
    def activations(self) -> tuple[str, ...]:
        """The names of the activations that it can train, first those whose default it is."""
        suitable = [entry for entry in ACTIVATIONS.values() if self.can_train(entry)]
        suitable.sort(key=lambda entry: (entry.joint, entry.default_rule != self.name))
        return tuple(entry.name for entry in suitable)

    def loss_under(self, activation: Activation) -> Loss:
        if activation.joint and self.joint_loss is not None:
            return self.joint_loss
        return self.loss

    def can_overshoot(self, activation: Activation) -> bool:
        """Whether δ grows with z, so that a step that is too long makes the next one longer."""
        return self.unbounded or (self.uses_slope and isinf(activation.high))

    def is_bipolar(self, activation: Activation) -> bool:
        """Whether it reads this activation's targets of 0 and 1 as −1 and +1."""
        return self.fits_z and activation.hard and activation.low == 0


RULES = {
    rule.name: rule
    for rule in (
        Rule(
            "perceptron", perceptron, perceptron_loss,
            suits=lambda activation: activation.hard,
            reason="corrects an output that is either on or off",
            delta_text="t - y", loss_text="|(t - y)·z|",
            joint_loss=perceptron_loss, joint_loss_text="(y - t)·z",
            mistake_driven=True,
        ),
        Rule(
            "margin", margin, hinge_loss,
            suits=lambda activation: activation.hard,
            reason="corrects an output that is either on or off",
            delta_text="(t if t·z ≤ margin, else 0)", loss_text="max(0, margin - t·z)",
            fits_z=True, mistake_driven=True, uses_margin=True,
        ),
        Rule(
            "delta", delta, delta_loss,
            suits=lambda activation: not activation.hard,
            reason="multiplies by the slope of the activation, and that of a step is 0",
            delta_text="(t - y)·dy/dz", loss_text="(t - y)² / 2",
            uses_slope=True,
        ),
        Rule(
            "adaline", adaline, adaline_loss,
            suits=lambda activation: activation.linear or activation.hard,
            reason="fits z itself to the target, which a curved activation would then distort",
            delta_text="t - z", loss_text="(t - z)² / 2",
            fits_z=True, unbounded=True, convex=True,
        ),
        Rule(
            "logistic", logistic, binary_cross_entropy,
            suits=lambda activation: activation.probability,
            reason="reads the output as a probability",
            delta_text="gain·(t - y)", loss_text="-t·ln(y) - (1 - t)·ln(1 - y)",
            joint_loss=cross_entropy, joint_loss_text="-t·ln(y)",
            convex=True,
        ),
        Rule(
            "hebb", hebb, hebb_loss,
            suits=lambda activation: True,
            reason="",
            delta_text="t", loss_text="-t·z",
            fits_z=True, needs_targets=False, has_minimum=False,
        ),
    )
}  # fmt: skip


def rule_for(activation: Activation, name: str | None) -> Rule:
    """The named rule, or else the activation's default. A pair that cannot work is refused."""
    if name is None:
        name = activation.default_rule
    rule = RULES[checks.choice("rule", name, RULES)]
    if rule.can_train(activation):
        return rule
    reason = rule.reason
    if activation.joint and rule.joint_loss is None:
        reason = "treats each output on its own"
    raise ValueError(
        f"rule {rule.name!r} cannot train a {activation.name} neuron: it {reason}. "
        f"Use rule {activation.default_rule!r}, or activation {rule.activations[0]!r}."
    )
