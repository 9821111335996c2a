"""A right sheet passes in every layout in use, and fails once one of its values is changed."""

import pytest

from tests.classroom.students import save
from tests.common import ROOT
from torch_neuron import check, read_problem

PROBLEMS = {
    **{path.stem: path.read_text("utf-8") for path in ROOT.glob("examples/*.toml")},
    "or": "inputs = [[0, 0], [0, 1], [1, 0], [1, 1]]\ntargets = [0, 1, 1, 1]\nweights = [0, 0]\n"
    'bias = 0\nactivation = "step"\nlr = 0.5',
    "hagan": "inputs = [[1, 2], [-1, 2], [0, -1]]\ntargets = [1, 0, 0]\nweights = [1, -0.8]\n"
    'activation = "step"\nfire_at_threshold = true\nlr = 1',
    "fausett": "inputs = [[1, 1], [1, 0], [0, 1], [0, 0]]\ntargets = [1, -1, -1, -1]\n"
    'weights = [0, 0]\nbias = 0\nactivation = "sign"\nrule = "margin"\nmargin = 0.2\nlr = 1',
    "han": "inputs = [[1, 0, 1]]\ntargets = [1]\nlr = 0.9\n[[layers]]\n"
    "weights = [[0.2, 0.4, -0.5], [-0.3, 0.1, 0.2]]\nbias = [-0.4, 0.2]\n"
    "[[layers]]\nweights = [-0.3, -0.2]\nbias = 0.1",
    "negnevitsky": "inputs = [[1, 1]]\ntargets = [0]\nlr = 0.1\n[[layers]]\n"
    "weights = [[0.5, 0.4], [0.9, 1.0]]\nbias = [-0.8, 0.1]\n"
    "[[layers]]\nweights = [-1.2, 1.1]\nbias = -0.3",
    "line": 'inputs = [[1], [2]]\ntargets = [1, 3]\nweights = [0]\nbias = 0\nactivation = "identity"\n'
    "lr = 0.2\nbatch_size = 2",
    "named": "inputs = [[1, 1]]\ntargets = [1]\nweights = [0.4, -0.1]\nlr = 0.45\nmomentum = 0.9\n"
    '[names]\nSumme = "net"\nAusgabe = "y"\nFehler = "delta"\nv1 = "w1"\nv2 = "w2"\n'
    'Punkte = "ignore"',
}

# Each sheet has its lines apart by " / ", and a star before the value that is to be spoiled.
SHEETS = {
    "the lecture's headings": (
        "lecture",
        "Iteration,P,OP,Error OP,ΔW1,ΔW2,New W1,New W2 / 1,0.3,0.574,0.104,0.047,0.047,0.447,-0.053"
        " / 2,0.394,0.597,*0.097,0.044,0.044,0.533,0.033",
    ),
    "Δw with its momentum": (
        "lecture",
        "n,y(n),e(n),δ(n),Δw₁(n),w₁(n+1) / 1,0.574,0.426,0.104,0.047,0.447"
        " / 2,0.597,0.403,0.097,0.086,*0.533",
    ),
    "the same name for old and new": (
        "lecture",
        "w1,w2,net,out,w1,w2 / 0.4,-0.1,0.3,0.574,0.447,-0.053 / *0.447,-0.053,0.394,0.597,0.533,0.033",
    ),
    "steps from 0": (
        "lecture",
        "t,w1(t),w2(t),s,o / 0,0.4,-0.1,0.3,0.574 / 1,*0.447,-0.053,0.394,0.597 / 2,0.533,0.033,,",
    ),
    "the loss and the chain rule": (
        "lecture",
        "step,y,E,∂E/∂y,∂y/∂net,∂E/∂w1,w1 / 1,0.574,0.0907,-0.426,0.245,*-0.104,0.447",
    ),
    "formulas for headings": (
        "lecture",
        "Step,net = Σwx,y = σ(net),t − y,y(1−y),δ = y(1−y)(t−y),½(t−y)²"
        " / 1,0.3,0.574,0.426,*0.245,0.104,0.091",
    ),
    "LaTeX": (
        "lecture",
        r"$k$,$\hat{y}$,$\delta$,$\Delta w_{1}$,$w_1^{new}$ / 1,$0.574$,0.104,0.047,*0.447",
    ),
    "y beside ŷ": ("lecture", "step,y,ŷ,w1 / 1,1,*0.574,0.447"),
    "the opposite δ": (
        "lecture",
        "step,output,delta,w1 / 1,0.574,-0.104,*0.447 / 2,0.597,-0.097,0.533 / 3,0.638,-0.084,0.648",
    ),
    "working in the cells": (
        "lecture",
        "step,net,y,w1 / Step 1,0.4 - 0.1 = 0.3,≈0.574,0.4 + 0.047 = *0.447 / 2nd,0.394,0.597,0.533",
    ),
    "steps across the page": (
        "lecture",
        "Name,A. Student / ,Step 1,Step 2 / old w1,0.4,0.447 / net,0.3,0.394 / y,0.574,*0.597"
        " / new w1,0.447,0.533 / So w1 grows.",
    ),
    "a block for each step": (
        "lecture",
        "Iteration 1 / net = 0.3 / y = 0.574 / w1 = 0.447 / Iteration 2 / net = 0.394 / y = *0.597",
    ),
    "the given values above, and the result below": (
        "lecture",
        "Student,A. E. / lr,0.45,momentum,0.9 / w1,w2,lr / 0.4,-0.1,0.45 / step,net,y,w1,w2,Notes"
        " / start,,,0.4,-0.1, / 1,0.3,*0.574,0.447,-0.053,go on / Final weights:,0.447,-0.053"
        " / 4 January 2027",
    ),
    "two tables": (
        "lecture",
        "step,net,y / 1,0.3,0.574 / 2,0.394,0.597 / Updates / step,w1,w2 / 1,0.447,-0.053"
        " / 2,*0.533,0.033",
    ),
    "two rows of headings": (
        "and-gate",
        "Epoch,Inputs,,Desired output,Initial weights,,Actual output,Error,Final weights,"
        " / ,x1,x2,Yd,w1,w2,Y,e,w1,w2 / 1,0,0,0,0.3,-0.1,0,0,0.3,-0.1 / ,0,1,0,0.3,-0.1,0,0,0.3,-0.1"
        " / ,1,0,0,0.3,-0.1,1,-1,*0.2,-0.1 / ,1,1,1,0.2,-0.1,0,1,0.3,0.0 / 2,0,0,0,0.3,0.0,0,0,0.3,0.0"
        " / Threshold: θ = 0.2; learning rate: α = 0.1",
    ),
    "a heading over two columns": (
        "and-gate",
        "Inputs,,Target,θ,Output,New weights, / 0,0,0,0.2,0,0.3,-0.1 / 0,1,0,0.2,0,0.3,-0.1"
        " / 1,0,0,0.2,1,*0.2,-0.1",
    ),
    "a line for each epoch's end": ("and-gate", "epoch,w1,w2 / 0,0.3,-0.1 / 1,0.3,0 / 2,0.2,0 / 3,*0.2,0.1"),
    "iterations that are epochs": (
        "and-gate",
        "iteration,pattern,y,w1 / 1,A,0,0.3 / 1,B,0,0.3 / 1,C,1,0.2 / 1,D,0,0.3 / 2,A,0,*0.3",
    ),
    "steps that begin again": (
        "and-gate",
        "Epoch 1 / step,y,w1 / 1,0,0.3 / 2,0,0.3 / 3,1,0.2 / 4,0,0.3 / Epoch 2 / step,y,w1 / 1,0,0.3"
        " / 2,0,0.3 / 3,1,*0.2",
    ),
    "only the rows with an update": (
        "and-gate",
        "x1,x2,y,w1,w2 / 1,0,1,0.2,-0.1 / 1,1,0,0.3,0 / 1,0,1,0.2,0",
    ),
    "no change": (
        "and-gate",
        "step,y,Δw1,w1,Correct? / 1,0,no change,no change,yes / 2,0,0,same,yes / 3,1,-0.1,*0.2,no",
    ),
    "fractions, and w0 on an input of 1": (
        "or",
        "step,x0,x1,x2,sum,y,w0,w1,w2 / 1,1,0,0,0,0,0,0,0 / 2,1,0,1,0,0,½,0,1/2 / 3,1,1,0,1/2,1,1/2,*0,1/2",
    ),
    "a learned threshold": (
        "or",
        "x1,x2,d,y,w1,w2,θ / 0,0,0,0,0,0,0 / 0,1,1,0,0,0.5,-0.5 / 1,0,1,1,0,*0.5,-0.5",
    ),
    "vectors": (
        "hagan",
        'p,t,n,a,e,w_new / "[1, 2]",1,-0.6,0,1,"[2, 1.2]" / "[-1, 2]",0,0.4,1,-1,"[*3, -0.8]"',
    ),
    "vectors with the bias": (
        "fausett",
        "Input (x1 x2 1),Net,Target,Weight changes,Weights (w1 w2 b) / ,,,,(0 0 0)"
        " / (1 1 1),0,1,(1 1 1),(1 1 1) / (1 0 1),2,-1,(-1 0 -1),(0 *1 0)",
    ),
    "a list with the course's symbols": (
        "backprop",
        "net_h1,0.3775 / out_h1,0.59327 / out_h2,0.59688 / net_o1,1.10591 / out_o1,0.75137"
        " / out_o2,0.77293 / E_o1,0.27481 / E_total,0.29837 / ∂E/∂w5,0.08217 / w5+,*0.35892"
        " / w6+,0.40867 / w1+,0.14978",
    ),
    "numbered nodes": (
        "han",
        "I4,I5,I6,O4,O5,O6,Err6,Err5,Err4,w46,w56,w14,w15,θ6,θ4"
        " / -0.7,0.1,-0.105,0.332,0.525,0.474,0.1311,-0.0065,-0.0087,-0.261,*-0.138,0.192,-0.306,0.218,-0.408",
    ),
    "numbered nodes with thresholds": (
        "negnevitsky",
        "y3,y4,y5,e,δ5,δ3,δ4,Δw35,Δθ5,w13,w45,θ3,θ5"
        " / 0.5250,0.8808,0.5097,-0.5097,-0.1274,0.0381,-0.0147,-0.0067,0.0127,0.5038,*1.0888,0.7962,0.3127",
    ),
    "a forward pass": (
        "xor-network",
        "x1,x2,h1,h2,y / 0,0,0,0,0 / 0,1,1,0,1 / 1,0,1,*0,1 / 1,1,1,1,0",
    ),
    "a batch with its mean": (
        "line",
        "epoch,x,t,y,error,Δw,Δb,w,b / 1,1,1,0,1,0.2,0.2,, / ,2,3,0,3,1.2,0.6,, / mean,,,,,0.7,0.4,0.7,0.4"
        " / 2,1,1,1.1,-0.1,-0.02,-0.02,, / ,2,3,*1.8,1.2,0.48,0.24,, / sum,,,,,0.46,0.22,0.93,0.51",
    ),
    "a batch by its updates": ("line", "step,w,b / 1,0.7,0.4 / 2,*0.93,0.51"),
    "a batch by its rows": ("line", "step,y,w / 1,0,0 / 2,0,0.7 / 3,1.1,0.7 / 4,1.8,*0.93"),
    "another language": (
        "named",
        "step,v1 (old),SUMME,Ausgabe,Fehler,Δv1,v₁,Punkte / 1,0.4,0.3,0.574,0.104,0.047,*0.447,5",
    ),
}


def marks(folder, problem, sheet):
    (folder / "p.toml").write_text(PROBLEMS[problem], encoding="utf-8")
    (folder / "a.csv").write_text(sheet.replace(" / ", "\n"), encoding="utf-8")
    return check(**read_problem(folder / "p.toml"), answers=folder / "a.csv")


@pytest.mark.parametrize("name", SHEETS)
def test_a_right_sheet_passes_and_one_slip_is_one_mistake(tmp_path, name):
    problem, sheet = SHEETS[name]
    right = marks(tmp_path, problem, sheet.replace("*", ""))
    assert (right.correct, right.score) == (True, 1), right
    if "*" in sheet:
        wrong = marks(tmp_path, problem, sheet.replace("*-", "-7").replace("*", "7"))
        assert [abs(mistake.written) >= 7 for mistake in wrong.mistakes] == [True], wrong


def test_a_workbook_is_marked_like_its_csv(tmp_path):
    slides = ROOT / "examples/lecture-slides.csv"
    table = [["", *line.split(",")] for line in slides.read_text().splitlines()]
    arguments = read_problem(ROOT / "examples/lecture.toml")
    workbook = check(**arguments, answers=save([["", "Name", "A"], *table], tmp_path, "xlsx"))
    assert workbook == check(**arguments, answers=slides)


@pytest.mark.parametrize(
    ("sheet", "heading"),
    [
        ("step,net,q / 1,0.3,0.574", "q"),
        ("step,net,Error / 1,0.3,42.6 / 2,0.394,40.3", "Error"),
        ("step,net,Output (×100) / 1,0.3,57.4", "Output (×100)"),
        ("step,1,2 / net,0.3,0.394 / Gewicht,0.447,0.533", "Gewicht"),
        ("step,net,w7 / 1,0.3,0.447", "w7"),
    ],
)
def test_a_column_that_cannot_be_placed_is_named_and_not_accused(tmp_path, sheet, heading):
    with pytest.raises(ValueError, match=r"under \[names\]") as refusal:
        marks(tmp_path, "lecture", sheet)
    assert repr(heading) in str(refusal.value)


def test_a_line_of_work_is_never_passed_over_as_a_remark(tmp_path):
    with pytest.raises(ValueError, match="line 3, column 'step': 'second'"):
        marks(tmp_path, "lecture", "step,net,y,w1 / 1,0.3,0.574,0.447 / second,0.9,0.9,0.9")
