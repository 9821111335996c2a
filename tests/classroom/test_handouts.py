"""Solutions for a handout, a slide or a browser."""

import html
import json
import os
import re
import shutil
import subprocess
from itertools import combinations

import pytest
from markdown_it import MarkdownIt
from matplotlib.backends.backend_agg import FigureCanvasAgg

from tests.common import ROOT
from torch_neuron import check, explain, read_problem

EXAMPLES = ROOT / "examples"
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
HOSTILE = {"</script><b>$x": "net", r"\input{a}%&#^~": "w1", "=1|`*[]": "output", "η": "lr"}


def solve(name, **options):
    return explain(**read_problem(EXAMPLES / f"{name}.toml") | options)


def test_the_columns_can_be_chosen(cli):
    options = "--format", "csv", "--columns", "y,error,weights", "--decimals", 3, "--first", 3
    assert cli("explain", EXAMPLES / "lecture.toml", *options).out.splitlines() == [
        "step,output,error,w1,w2",
        "1,0.574,0.426,0.447,-0.053",
        "2,0.597,0.403,0.533,0.033",
        "3,0.638,0.362,0.647,0.147",  # With --places 3, the rounding would make these 0.648, 0.148.
    ]


def test_the_courses_symbols_are_used_and_read_back(tmp_path):
    solution = solve("backprop")
    assert "new w5 = w5 + Δw5 = 0.4 + (-0.04108352) = 0.35891648" in solution.text()
    assert "h1_w1_1" not in solution.text() + solution.csv()
    for names in ({"w1": "w2"}, {"w1": "w2", "w2": "w1"}, HOSTILE):
        (tmp_path / "a.csv").write_text(solve("homework", names=names, columns=None).csv(), "utf-8")
        arguments = read_problem(EXAMPLES / "homework.toml") | {"names": names}
        assert check(**arguments, answers=tmp_path / "a.csv").score == 1


def test_a_symbol_stays_text():
    solution = solve("homework", names=HOSTILE)
    assert solution.html().count("</script>") == 1 and "<b>" not in solution.html()
    assert r"\input" not in solution.latex()
    rendered = MarkdownIt().render(solution.markdown())
    assert not re.search("</?(script|b|code|a)[ >]", rendered)
    assert ",'=1|" in solution.csv()


@pytest.mark.parametrize("name", ["xor", "two-outputs", "warm-up"])
def test_a_handout_ends_with_the_result_and_gives_no_advice(name):
    last = solve(name, epochs=2).text().splitlines()[-1]
    assert re.match("These are the weights after 2 epochs|Cycling after", last)
    assert not re.search("Try |max_epochs|separab|keep=", last)


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_fragments_compile_inside_another_document(cli, tmp_path):
    options = "--format", "latex", "--fragment", "--decimals", 4
    fragments = [cli("explain", EXAMPLES / "backprop.toml", *options).out]
    fragments += [solve("homework", names=HOSTILE, table=table).latex(True) for table in (0, 1)]
    assert "documentclass" not in fragments[0]
    start = r"\documentclass{article}\usepackage{amsmath}\begin{document}"
    (tmp_path / "all.tex").write_text(start + "".join(fragments) + r"\end{document}", "ascii")
    command = ["pdflatex", "-halt-on-error", "-interaction=batchmode", "all.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, check=False)
    assert done.returncode == 0, (tmp_path / "all.log").read_text(errors="replace")[-2000:]


def test_a_markdown_fragment_has_no_heading():
    assert "<h" not in MarkdownIt().render(solve("homework").markdown(fragment=True))


def test_the_diagram_has_the_steps_numbers(cli, tmp_path):
    texts = {text.get_text() for text in solve("lecture").diagram(2).texts}
    assert {"w₁ = 0.4468", "→ 0.5326", "0.3936", "y = 0.5972", "t = 1", "δ = 0.0969"} <= texts
    assert (
        cli("explain", EXAMPLES / "homework.toml", "--diagram", tmp_path / "s{step}.svg").status
        == 0
    )
    assert sorted(path.name for path in tmp_path.iterdir()) == ["s1.svg", "s2.svg", "s3.svg"]


@pytest.mark.parametrize("name", ["backprop", "softmax"])
def test_the_weights_of_a_diagram_do_not_cover_each_other(name):
    ax = solve(name).diagram()
    FigureCanvasAgg(ax.figure).draw()
    labels = [text.get_window_extent() for text in ax.texts if text.get_text().startswith("w")]
    middles = [label.shrunk(0.5, 0.5).anchored("C", label) for label in labels]
    assert len(labels) >= 6
    assert not any(a.overlaps(b) for a, b in combinations(middles, 2))


def test_the_page_holds_the_engines_numbers_and_loads_nothing():
    page = solve("lecture").html()
    assert all(number in page for number in ("0.104031064", "0.00081804", "2.005058273"))
    assert not re.search(r"https?:|src=|url\(|@import|Math\.(exp|pow)", page)
    assert page.count('class="step"') == 18
    long = solve("lecture", goal=None, epochs=1000).html()
    assert "Steps 41 to 990 are not shown." in long and len(long) < 400_000


# It runs after the page's own script, and leaves what it saw in the title.
STUDENT = """
<script>
const seen = [];
const look = () => seen.push([...document.querySelectorAll(".step")]
  .filter((step) => step.offsetHeight).map((step) => step.id).join());
const press = (key) =>
  document.body.dispatchEvent(new KeyboardEvent("keydown", {key, bubbles: true}));
look();
for (const key of "ArrowLeft ArrowRight ArrowRight End ArrowRight ArrowLeft Home".split(" ")) {
  press(key); look();
}
document.querySelectorAll("button")[1].click(); look();
const range = document.querySelector("input");
range.value = 2; range.dispatchEvent(new Event("input")); look();
document.body.style.width = "360px";
const boxes = [...document.querySelectorAll("#step-2 svg")].map((svg) => svg.getBBox().width);
const isWide = document.body.scrollWidth > 360;
document.title = JSON.stringify({seen, drawn: boxes.filter((width) => width > 200).length, isWide});
</script>
"""


@pytest.mark.skipif(not CHROMIUM, reason="needs chromium")
def test_a_student_steps_through_the_page_in_a_browser(tmp_path):
    page = solve("softmax").html().replace("</body>", STUDENT + "</body>")
    (tmp_path / "page.html").write_text(page, "utf-8")
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"]
    flags += ["--disable-background-networking", "--disable-component-update"]
    flags += [f"--user-data-dir={tmp_path / 'profile'}", "--window-size=500,800", "--dump-dom"]
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        flags.append("--no-sandbox")  # Chromium does not start as root without it.
    command = [CHROMIUM, *flags, (tmp_path / "page.html").as_uri()]
    done = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=120, check=True)
    result = json.loads(html.unescape(re.search("<title>(.*)</title>", done.stdout)[1]))
    seen = "start start step-1 step-2 result result step-2 start step-1 step-2"
    assert result == {"seen": seen.split(), "drawn": 3, "isWide": False}
