import copy
import io

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from scipy import sparse
from torch import nn

from tests.common import GATE, XOR, flat
from tests.plots.common import covers, dots, edge, hidden_lines, labels, new, regions
from torch_neuron import Network, Neuron, explain, fit, load_run, plots, save

POINTS = np.random.default_rng(0).uniform(-2, 2, (30, 2))
IN_CIRCLE = np.hypot(*POINTS.T) < 1.5
PROBES = np.random.default_rng(1).uniform(-1.8, 1.8, (500, 2))
# |x1| + |x2|, from four ReLUs.
CORNERS = Neuron.from_weights([[1, 0], [-1, 0], [0, 1], [0, -1]], 0, "relu")
OUTSIDE_DIAMOND = nn.Sequential(CORNERS, Neuron.from_weights([1, 1, 1, 1], -1))


def large(seed=0):
    """It has 25 weights, so a run's history has no column for them."""
    return Network(2, 6, 1, hidden_activation="tanh", seed=seed, dtype=torch.float64)


def by_hand(network, x):
    """The last layer's z, in NumPy."""
    hidden = {"tanh": np.tanh, "relu": lambda z: z.clip(0), "step": lambda z: 1.0 * (z > 0)}
    for layer in network:
        z = x @ layer.weight.detach().numpy().T + layer.bias.detach().numpy()
        x = hidden.get(layer.activation, abs)(z)
    return z


def titles(axes):
    return [ax.get_title() for ax in axes]


@settings(max_examples=25)
@given(
    st.lists(st.integers(2, 9), min_size=1, max_size=3),
    st.sampled_from(["tanh", "relu", "step"]),
    st.sampled_from([(1, "sigmoid"), (1, "step"), (2, "softmax"), (3, "sigmoid"), (5, "argmax")]),
    st.integers(0, 99),
)
def test_the_regions_are_those_that_the_network_predicts(hidden, activation, output, seed):
    outputs, last = output
    network = Network(2, *hidden, outputs, hidden_activation=activation, activation=last, seed=seed)
    with torch.no_grad():  # Centred outputs share the plane among them.
        network[-1].bias -= torch.tensor(by_hand(network, PROBES).mean(0))
    z = by_hand(network, PROBES)
    expected = z.argmax(1) if outputs > 1 else z[:, 0] > 0
    ax = plots.boundary(network, POINTS, IN_CIRCLE, ax=new())

    shown = [covers(region, PROBES) for region in regions(ax)]
    for index in np.unique(expected) if outputs > 1 else [True]:
        # Only a sharp corner's tip can be cut off.
        assert min((inside != (expected == index)).sum() for inside in shown) <= 2


def test_the_boundary_lies_where_the_output_changes_and_a_hole_stays_white():
    ax = plots.boundary(OUTSIDE_DIAMOND, POINTS, ~IN_CIRCLE, ax=new())
    assert np.abs(edge(ax)).sum(1) == pytest.approx(1, abs=1e-4)
    assert labels(ax) == ["target 0", "target 1", "output on", "boundary"]

    for markers in ax.lines:
        markers.set_visible(False)
    ax.figure.savefig(picture := io.BytesIO(), format="png", dpi=ax.figure.dpi)
    image = Image.open(picture).convert("L")
    for point, shade in {(0, 0): 255, (1, 1): 224}.items():
        x, y = ax.transData.transform(point)
        assert image.getpixel((int(x), image.height - int(y))) == shade


def test_a_region_of_ties_goes_to_the_side_that_the_network_gives_it():
    """Where both hidden units are on, z is 0.1 + 0.2 − 0.3, which is 0 only on paper."""
    for fires in (False, True):
        hidden = Neuron.from_weights([[1, 0], [0, 1]], -0.5, "step")
        output = Neuron.from_weights([0.1, 0.2], -0.3, "step", fire_at_threshold=fires)
        ax = plots.boundary(nn.Sequential(hidden, output), GATE, [0, 0, 0, 1], ax=new())
        shaded = [covers(region, GATE).tolist() for region in regions(ax)]
        assert shaded == ([[False, False, False, True]] if fires else [])
        assert [text.get_text() for text in ax.texts] == ([] if fires else ["no boundary in view"])


def test_each_hidden_unit_of_each_layer_gets_its_line_on_request():
    first = Neuron.from_weights([[1, 2], [-1, 0.5]], [0.5, 0.2], "tanh", threshold=0.25)
    second = Neuron.from_weights([1, 1], 0.1, "tanh")
    network = nn.Sequential(first, nn.Sequential(second, Neuron.from_weights([1], 0.3)))
    assert not hidden_lines(plots.boundary(network, POINTS, IN_CIRCLE, ax=new()))

    ax = plots.boundary(network, POINTS, IN_CIRCLE, hidden_lines=True, ax=new())
    one, two, curved = hidden_lines(ax)
    assert min(len(one), len(two), len(curved)) > 100
    assert one @ [1, 2] + 0.5 == pytest.approx(0.25)
    assert two @ [-1, 0.5] + 0.2 == pytest.approx(0.25)
    z = np.tanh(curved @ [1, 2] + 0.25) + np.tanh(curved @ [-1, 0.5] - 0.05) + 0.1
    assert z == pytest.approx(0, abs=1e-3)
    assert [text.get_text() for text in ax.texts] == ["1", "2", "1"]
    assert labels(ax)[-2:] == ["z = 0 in layer 1", "z = 0 in layer 2"]


def test_the_legend_of_a_deep_network_stays_short():
    ax = plots.boundary(Network(2, *[2] * 9, 1, seed=0), GATE, XOR, hidden_lines=True, ax=new())
    assert len(hidden_lines(ax)) == 18
    assert labels(ax)[-3:] == ["z = 0 in layer 1", "z = 0 in layer 2", "z = 0 in later layers"]


def test_a_network_with_one_input_shades_an_interval():
    hidden = Neuron.from_weights([[1], [-1]], 0, "relu")
    network = nn.Sequential(hidden, Neuron.from_weights([-1, -0.5], 1))
    ax = plots.boundary(network, [-3, 0, 3], [0, 1, 0], ax=new())
    assert set(edge(ax)[:, 0].round(3)) == {-2, 1}


def test_soft_targets_and_sparse_rows_are_drawn():
    ax = plots.boundary(large(), sparse.csr_array(GATE), [0.1, 0.9, 0.9, 0.1], ax=new())
    assert labels(ax)[:2] == ["target ≤ 0.5", "target > 0.5"]
    assert dots(ax)[1].tolist() == [[0, 1], [1, 0]]


def test_very_many_classes_are_counted_in_the_legend():
    network = Network(2, 8, 30, hidden_activation="tanh", activation="softmax", seed=0)
    assert labels(plots.boundary(network, POINTS, range(30), ax=new()))[0] == "30 classes"


@pytest.mark.parametrize("units", [2, 6], ids=["in the history", "in snapshots"])
def test_the_frames_of_a_resumed_run_show_the_network_as_it_was_at_each_epoch(units):
    network = Network(2, units, 1, hidden_activation="tanh", seed=0, dtype=torch.float64)
    copies, run = [copy.deepcopy(network)], None
    for lr in (0.5, 0.2):
        run = fit(network, POINTS, IN_CIRCLE, lr=lr, epochs=2, resume=run)
        copies.append(copy.deepcopy(network))

    # These are not the training rows.
    options = {"frames": 3, "hidden_lines": True}
    axes = plots.boundary_strip(network, GATE, XOR, run, **options)
    assert titles(axes) == ["start", "epoch 2", "epoch 4"]
    for path in (copies, [flat(each) for each in copies]):
        for ax, other in zip(
            axes, plots.boundary_strip(network, GATE, XOR, path, **options), strict=True
        ):
            assert np.vstack(hidden_lines(ax)).tolist() == np.vstack(hidden_lines(other)).tolist()
    for ax, then in zip(axes, copies, strict=True):
        z = [by_hand(then[:1], line)[:, unit] for unit, line in enumerate(hidden_lines(ax))]
        assert len(np.hstack(z)) > 100 and np.hstack(z) == pytest.approx(0)


def test_a_long_run_keeps_evenly_spaced_snapshots_and_its_last(monkeypatch):
    options = {"batch_size": None, "backend": "torch"}
    run = fit(network := large(), GATE, XOR, epochs=601, **options)
    assert list(run.snapshots) == [*range(0, 601, 4), 601]
    assert run.snapshots[601].tolist() == flat(network).tolist()
    fit(network := large(), GATE, XOR, epochs=100, **options)
    assert run.snapshots[100].tolist() == flat(network).tolist()

    monkeypatch.setattr("torch_neuron.training.snapshots.MOST_VALUES", 4 * 25)
    assert list(fit(large(), GATE, XOR, epochs=11, **options).snapshots) == [0, 4, 8, 11]
    assert fit(Network(3, 6, 1), np.eye(3), [0, 1, 1], epochs=1).snapshots is None


def test_a_gif_follows_a_large_network_under_lbfgs():
    network = Network(2, 5, 3, activation="softmax", seed=0, dtype=torch.float64)
    classes = np.arange(30) % 3
    run = fit(network, POINTS, classes, optimizer="lbfgs", epochs=9, backend="torch")
    gif = plots.boundary_gif(network, POINTS, classes, run, frames=4, hidden_lines=True)
    with Image.open(io.BytesIO(gif.data)) as image:
        assert image.n_frames == gif.frames == 4


def test_a_worked_solution_of_a_network_has_a_frame_for_each_update():
    assert explain(large(), GATE, XOR, epochs=1).gif().frames == 5


def test_a_saved_run_of_a_large_network_says_that_it_lacks_the_path(tmp_path):
    run = fit(network := large(), GATE, XOR, epochs=2)
    save(network, tmp_path / "large.safetensors", run=run)
    with pytest.raises(ValueError, match="a saved one does not"):
        plots.boundary_gif(network, GATE, XOR, load_run(tmp_path / "large.safetensors"))


def test_the_error_surface_of_a_network_spans_its_two_free_weights():
    """The output is w1·h1_w1, so the loss is ½(1 − w1·h1_w1)²."""
    network = nn.Sequential(*(Neuron.from_weights([w], 0, "identity") for w in (0.5, -0.2)))
    for layer in network:
        layer.bias.requires_grad_(False)
    run = fit(copy.deepcopy(network), [1], [1], epochs=30)
    ax = plots.error_surface(network, [1], [1], {"run": run}, ax=new())
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("h1_w1", "w1")
    assert ax.lines[0].get_xydata()[-1].tolist() == list(run.history[["h1_w1", "w1"]][-1])
    contours = ax.collections[1]
    for level, path in zip(contours.levels[3:], contours.get_paths()[3:], strict=True):
        assert 0.5 * (1 - path.vertices.prod(1)) ** 2 == pytest.approx(level, abs=1e-3)


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda: plots.boundary(Network(3, 2, 1), np.eye(3), [0, 1, 1]), "needs 1 or 2 inputs"),
        (lambda: plots.boundary_gif(Neuron(3), np.eye(3), [0, 1, 1], []), "1 or 2 inputs, not 3"),
        (lambda: plots.boundary(nn.Sequential(nn.Linear(2, 1)), GATE, XOR), "not Linear"),
        (lambda: plots.error_surface(large(), GATE, XOR, {}), "has 25 parameter"),
        (lambda: plots.boundary_gif(large(), GATE, XOR, [[1, 2, 3]]), "steps of 25"),
        (
            lambda: plots.boundary_gif(large(), GATE, XOR, fit(large(), GATE, XOR, epochs=0)),
            "first epoch",
        ),
        (lambda: plots.boundary_gif(large(), GATE, XOR, [Neuron(2)]), r"sizes \[2, 6, 1\]"),
        (
            lambda: plots.boundary_gif(Neuron(2), GATE, XOR, fit(large(), GATE, XOR, epochs=1)),
            r"sizes \[2, 6, 1\], not \[2, 1\]",
        ),
        (
            lambda: plots.boundary(Network(2, 1001, 1), GATE, XOR, hidden_lines=True, ax=new()),
            "1,001 hidden units",
        ),
    ],
)
def test_what_cannot_be_drawn_is_refused_with_the_reason(draw, message):
    with pytest.raises(ValueError, match=message):
        draw()
