import io
import math
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib import pyplot
from matplotlib.patches import FancyArrowPatch
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from tests.plots.common import covers, dots, edge, labels, new, patches, regions
from torch_neuron import Neuron, fit, plots, separability

BITS, AND = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 0, 0, 1]
PATH = [[0, 0, 0], [1, 1, 1], [1, 1, 1], [1, 0, -0.5], [2, 1, -2.5]]
STEP = Neuron.from_weights([1, 1], -1.5, "step")


@given(*[st.integers(-3, 3)] * 4)
def test_the_shading_line_and_arrow_follow_the_neuron(w1, w2, b, threshold):
    neuron = Neuron.from_weights([w1, w2], b, "step", threshold=threshold + 0.25)
    ax = plots.boundary(neuron, BITS, AND, ax=new())
    probes = np.random.default_rng(0).uniform(-0.25, 1.25, (200, 2))
    shaded = sum((covers(region, probes) for region in regions(ax)), np.zeros(200))
    assert shaded.tolist() == neuron(probes).flatten().tolist()
    if "boundary" in labels(ax):
        assert edge(ax) @ [w1, w2] + b == pytest.approx(threshold + 0.25, abs=1e-4)
    else:
        assert "boundary" in ax.texts[0].get_text()
    for arrow in patches(ax, FancyArrowPatch):
        tail, tip = np.array(arrow._posA_posB)
        assert math.atan2(*(tip - tail + 0.0)) == pytest.approx(math.atan2(w1, w2))
    assert len(patches(ax, FancyArrowPatch)) == bool(w1 or w2)


def test_a_vertical_line_spans_the_picture():
    ax = plots.boundary(Neuron.from_weights([2, 0], -1, "step"), BITS, AND, ax=new())
    x, y = edge(ax).T
    assert x == pytest.approx(0.5, abs=1e-4) and (y.min(), y.max()) == pytest.approx(ax.get_ylim())


@pytest.mark.parametrize(("off", "halfway"), [(0, 2), (-1, 0)])
def test_a_linear_neuron_changes_sides_halfway_between_its_targets(off, halfway):
    neuron = Neuron.from_weights([1], None, "identity", gain=0.25)
    ax = plots.boundary(neuron, [-1, 1, 3], [off, off, 1], ax=new())
    assert edge(ax)[:, 0] == pytest.approx(halfway, abs=1e-4)


@pytest.mark.parametrize("outputs", [1, 2, 3])
def test_with_many_inputs_every_row_is_drawn_on_its_true_side(outputs):
    x = np.random.default_rng(0).normal(size=(100, 7))
    neuron = Neuron(7, outputs, seed=1, threshold=0.1).double()
    y = neuron(x).detach().numpy()
    decided = y.argmax(1) if outputs > 1 else y[:, 0] > 0.5
    ax = plots.boundary(neuron, x, decided, ax=new())
    for region, rows in zip(regions(ax), dots(ax)[-outputs:], strict=True):
        assert covers(region, rows).all()
        assert covers(region, np.vstack(dots(ax))).sum() == len(rows) > 0


def test_a_large_table_is_thinned_but_keeps_a_small_class():
    x, t = np.random.default_rng(0).normal(size=(50_000, 2)), np.arange(50_000) < 20
    ax = plots.boundary(STEP, x, t, ax=new())
    assert [len(rows) for rows in dots(ax)] == [4998, 20] and "5,018 of 50,000 rows" in labels(ax)


def test_names_stay_text():
    frame, names = pd.DataFrame(BITS, columns=["$a^$", "cost in $"]), ["_id", r"$\nosuch$"]
    left, middle, right = plots.canvas(3)
    plots.boundary(STEP, frame, AND, class_names=names, title="$^$", ax=left)
    plots.error_curve(dict.fromkeys(names, (1, 2)), ylabel="$^$", ax=middle)
    plots.heat_map([1], [0], [[1]], label="$^$", ax=right)
    left.figure.savefig(io.BytesIO())  # mathtext would refuse these names
    assert left.get_xlabel() == "$a^$" and labels(left)[:2] == labels(middle) == names


@pytest.mark.parametrize("characters", ["\0\x01\x1b\t\x85", "\ud800\uffff"], ids=ascii)
def test_control_characters_in_any_text_are_spelled_out_in_an_svg(characters, tmp_path):
    name = f"<!--$a{characters}^$-->"
    left, middle, right = plots.canvas(3, size=(12, 8))
    names = {"feature_names": [name] * 2, "class_names": [name] * 2, "title": name}
    plots.boundary(STEP, BITS, AND, **names, ax=left)
    plots.error_curve({name: [1, 2]}, xlabel=name, ylabel=name, ax=middle)
    plots.heat_map([1, 2], [0], [[1], [math.nan]], label=name, missing=name, ax=right)
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        plots.save(left, tmp_path / "names.svg")
    shown = "".join(ElementTree.parse(tmp_path / "names.svg").getroot().itertext())
    assert shown.count(ascii(name).strip("'")) == 10


def test_a_very_long_name_is_cut():
    assert len(plots.error_curve([1], title="x" * 10**6, ax=new()).get_title()) == 201


def test_a_run_that_met_its_goal_ends_under_the_line():
    """The weight halves its error of 1 in each epoch, and the fourth test finds 0.125."""
    neuron = Neuron.from_weights([0], None, "identity")
    run = fit(neuron, [[1], [1]], [1, 1], lr=0.5, batch_size=None, goal=0.2, goal_on="error")
    curve = plots.error_curve(run, "error", goal=0.2, ax=new()).lines[0]
    assert curve.get_xydata().tolist() == [[1, 1], [2, 0.5], [3, 0.25], [4, 0.125]]
    assert len(plots.error_curve(run, "loss", goal=0.2, ax=new()).lines[0].get_xdata()) == 3


def test_an_error_curve_shows_a_runs_history_and_series_differ_without_colour():
    run = fit(Neuron(2, seed=0), BITS, AND, epochs=5, validation=(BITS, AND))
    ax = plots.error_curve(run, goal=0.01, log=True, ax=new())
    training, validation, goal = ax.lines
    assert training.get_xydata().tolist() == [list(r) for r in run.history[["epoch", "loss"]]]
    assert validation.get_ydata().tolist() == run.history["val_loss"].tolist()
    assert goal.get_ydata()[0] == 0.01 and ax.get_yscale() == "log"
    assert training.get_marker() != validation.get_marker()
    assert training.get_linestyle() != validation.get_linestyle()


@pytest.mark.parametrize("values", [[], [0, 0], [1], [1, math.nan, math.inf]])
def test_odd_curves_are_drawn_without_a_warning(values, tmp_path):
    plots.save(plots.error_curve(values, log=True, ax=new()), tmp_path / "curve.svg")
    assert "<svg" in (tmp_path / "curve.svg").read_text()


def test_frames_skip_steps_that_change_nothing_and_keep_both_ends():
    axes = plots.boundary_strip(STEP, BITS, AND, PATH, rows=[3, 0, 1, 2])
    assert [ax.get_title() for ax in axes] == ["start", "update 1", "update 2", "update 3"]
    assert dots(axes[2])[-1].tolist() == [[0, 1]]
    assert edge(axes[3]) @ [2, 1] == pytest.approx(2.5, abs=1e-4)
    few = plots.boundary_strip(STEP, BITS, AND, PATH, axes=plots.canvas(2))
    assert [ax.get_title() for ax in few] == ["start", "update 3"]


def test_a_gif_has_a_different_frame_for_each_update(tmp_path):
    plots.save(gif := plots.boundary_gif(STEP, BITS, AND, PATH), tmp_path / "moving.gif")
    with Image.open(tmp_path / "moving.gif") as image:
        assert image.n_frames == gif.frames == 4
    run = fit(Neuron.from_weights([0, 0], 0, "step"), BITS, AND, lr=1, shuffle=False)
    assert plots.boundary_gif(STEP, BITS, AND, run, frames=3).frames == 3


def test_a_gif_lists_a_few_weights_beside_each_frame(monkeypatch):
    drawn = []
    monkeypatch.setattr("matplotlib.axes.Axes.draw_artist", lambda _, artist: drawn.append(artist))
    plots.boundary_gif(STEP, BITS, AND, [[1, 1, -0.5], [2, 0.25, 0.1 + 0.2 - 0.3]])
    texts = [artist.get_text() for artist in drawn if "=" in getattr(artist, "get_text", str)()]
    assert texts == ["w1 = 1\nw2 = 1\nb = -0.5", "w1 = 2\nw2 = 0.25\nb = 0"]


def test_the_error_surface_is_the_rules_loss_and_paths_leave_the_start():
    start = Neuron.from_weights([0], 0, "identity")
    paths = {"one": [[1, 0], [2, 1]]}
    ax = plots.error_surface(start, [1, -1], [3, -1], paths, ax=new())
    assert ax.lines[0].get_xydata().tolist() == [[0, 0], [1, 0], [2, 1]]
    contours = ax.collections[1]
    for level, path in zip(contours.levels[3:], contours.get_paths()[3:], strict=True):
        assert 0.5 * ((path.vertices - [2, 1]) ** 2).sum(1) == pytest.approx(level, abs=1e-3)


@pytest.mark.parametrize(("lrs", "momenta"), [(7, 3), (10, 3), (10, 10)])
@pytest.mark.parametrize("value", [0.00954, 1.23e-7])
def test_the_heat_maps_labels_stand_apart(lrs, momenta, value):
    values = np.linspace(value, 1.04 * value, lrs * momenta).reshape(lrs, momenta)
    ax = plots.heat_map(range(lrs), range(momenta), values, log=True, ax=new())
    ax.figure.savefig(io.BytesIO())
    assert len(ax.texts) == values.size
    assert max(text.get_window_extent().width for text in ax.texts) < 0.85 * ax.bbox.width / lrs


def test_the_view_widens_for_a_boundary_unless_that_would_squash_the_rows():
    path = [[0.4, -0.1, 0], [2, 1.5, 0], [1, 1, 30]]
    assert not any(ax.texts for ax in plots.boundary_strip(STEP, [[1, 1]], [1], path))
    for bias, notes in ((1.5, []), (100, ["the boundary is out of view"])):
        ax = plots.boundary(Neuron.from_weights([1, 1], bias, "step"), BITS, AND, ax=new())
        assert [text.get_text() for text in ax.texts] == notes


@pytest.mark.parametrize(("given", "shown"), [({}, ""), ({"label": "epochs"}, "epochs")])
def test_the_heat_map_names_its_values_only_as_it_is_told(given, shown):
    ax = plots.heat_map([0.1, 1], [0], [[608], [15]], **given, ax=new())
    assert ax.images[0].colorbar.ax.get_ylabel() == shown


def test_the_heat_map_has_lr_across_and_hatches_divergence():
    ax = plots.heat_map([0.1, 1, 10], [0, 0.9], [[1, 2], [3, 4], [5, math.nan]], ax=new())
    assert ax.images[0].get_array().tolist() == [[1, 3, 5], [2, 4, None]]
    assert [tick.get_text() for tick in ax.get_xticklabels()] == ["0.1", "1", "10"]
    assert "diverged" in ax.get_xlabel()
    plots.heat_map([1], [0], [[math.nan]], log=True, ax=new()).figure.savefig(io.BytesIO())


def test_the_proof_of_xor_marks_the_shared_midpoint():
    ax = plots.proof(separability(BITS, [0, 1, 1, 0]), BITS, ax=new())
    assert dots(ax)[-1].tolist() == [[0.5, 0.5]]
    ax = plots.proof(separability(BITS, AND), BITS, ax=new())
    assert edge(ax).sum(1) == pytest.approx(1.5, abs=1e-4)


def test_a_picture_is_logged_beside_its_runs_curves(tmp_path):
    run = fit(Neuron(2, seed=0), BITS, AND, epochs=3, log_dir=tmp_path)
    plots.save(plots.error_curve(run, ax=new()), tmp_path / "loss.pdf", log_dir=run.log_dir)
    plots.save(plots.boundary_gif(STEP, BITS, AND, PATH), log_dir=run.log_dir, tag="moving")
    log = EventAccumulator(str(run.log_dir)).Reload()
    assert len(log.Scalars("train/loss")) == 3
    assert log.Images("pictures/loss")[0].encoded_image_string.startswith(b"\x89PNG")
    assert log.Images("pictures/moving")[0].encoded_image_string.startswith(b"GIF")
    assert (tmp_path / "loss.pdf").read_bytes().startswith(b"%PDF")


def test_without_axes_a_pyplot_figure_is_opened():
    """That pyplot is otherwise never loaded is tested on a whole experiment."""
    pyplot.switch_backend("agg")
    plots.error_curve([2, 1], ax=new())
    assert not pyplot.get_fignums()
    assert plots.error_curve([2, 1]) is pyplot.gca()
    pyplot.close()


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda: plots.save(new(), "picture.gif"), "end the name in .png"),
        (lambda: plots.save(new(), "no/such/folder.png"), "no folder"),
        (lambda: plots.save(new()), "a path"),
        (lambda: plots.boundary(STEP, BITS, AND, class_names=["one"]), "class_names has 1"),
        (lambda: plots.boundary(Neuron(2, 1, "identity"), BITS, [1, 2, 3, 4]), "regression"),
        (lambda: plots.boundary_gif(STEP, BITS, AND, [[1, 2]]), "steps of 3"),
        (lambda: plots.boundary_gif(STEP, BITS, AND, PATH, rows=[0]), "each of 4 step"),
        (lambda: plots.boundary_gif(STEP, BITS, AND, PATH, rows=[1, 2, 3, 4]), "from 0 to 3"),
        (lambda: plots.error_surface(STEP, BITS, AND, {}), "has 3 parameter"),
        (lambda: plots.error_curve(fit(Neuron(2), BITS, AND, epochs=1), "los"), "mean 'loss'"),
        (lambda: plots.heat_map([1, 2], [0], [[1, 2]]), r"need \(2, 1\)"),
    ],
)
def test_mistakes_are_named(draw, message):
    with pytest.raises(ValueError, match=message):
        draw()


def test_a_strip_is_saved_as_it_is_returned(tmp_path):
    strip = plots.boundary_strip(STEP, BITS, AND, PATH, frames=2)
    plots.save(strip, tmp_path / "whole.png")
    plots.save(strip[0], tmp_path / "panel.png")
    assert (
        pyplot.imread(tmp_path / "whole.png").shape == pyplot.imread(tmp_path / "panel.png").shape
    )


def test_a_surface_takes_one_run_without_a_label():
    run = fit(Neuron.from_weights([1], 0), [0, 1], [0, 1], epochs=3)
    ax = plots.error_surface(Neuron.from_weights([1], 0), [0, 1], [0, 1], run, ax=new())
    assert ax.lines[0].get_xdata().tolist() == [1, *run.history["w1"]]


def test_a_curve_needs_a_place_for_each_number():
    with pytest.raises(ValueError, match=r"x has shape \(2,\), but a curve has shape \(3,\)"):
        plots.error_curve([1, 2, 3], x=[1, 2], ax=new())
