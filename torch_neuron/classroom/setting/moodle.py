"""A set of variants as Moodle XML: one category, with a numerical question for each variant."""

from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from torch_neuron.classroom.columns import Column
from torch_neuron.classroom.decimals import worked_steps
from torch_neuron.classroom.digits import show
from torch_neuron.classroom.setting.papers import PLACES, problem_statement, task
from torch_neuron.classroom.solutions import formats
from torch_neuron.classroom.solutions.handout import Handout
from torch_neuron.classroom.solutions.typesetting import html_maths
from torch_neuron.classroom.training import Checkpoint


def moodle_xml(category: str, handouts: dict[str, Handout]) -> str:
    quiz = Element("quiz")
    path = "$course$/top/" + category.replace("/", "//")  # A lone slash would start a subcategory.
    _add_text(SubElement(quiz, "question", type="category"), "category", path)
    for name, handout in handouts.items():
        _add_question(quiz, name, handout)
    ElementTree.indent(quiz)
    return '<?xml version="1.0" encoding="UTF-8"?>\n' + ElementTree.tostring(quiz, "unicode") + "\n"


def _add_text(parent: Element, tag: str, text: str, **attributes: str) -> Element:
    element = SubElement(parent, tag, attributes)
    SubElement(element, "text").text = text
    return element


def _add_question(quiz: Element, name: str, handout: Handout) -> None:
    exercise, step = handout.exercise, handout.result.steps[-1]
    column = _asked_column(handout)
    answer = step.cell(column, len(step.rows) - 1) or 0.0
    symbol = html_maths(exercise.columns.symbol(column))
    when = f"{'after' if column.field == 'after' else 'in'} step {step.step}"
    if (len(step.rows) > 1 and not column.is_param) or not exercise.learns:
        when = f"for row {step.rows[-1]}" + (f" {when}" if exercise.learns else "")
    statement = formats.html([*problem_statement(handout), task(exercise)], styled=False)

    question = SubElement(quiz, "question", type="numerical")
    _add_text(question, "name", name)
    _add_text(
        question, "questiontext", f"{statement}<p>What is {symbol} {when}?</p>", format="html"
    )
    working = formats.html(
        [block for each in handout.steps for block in handout.step(each)], styled=False
    )
    _add_text(question, "generalfeedback", working, format="html")
    SubElement(question, "defaultgrade").text = "1"
    right = _add_text(question, "answer", show(answer), fraction="100")
    _add_text(right, "feedback", "Right.", format="html")
    SubElement(right, "tolerance").text = show(_tolerance(handout, column, answer))


def _asked_column(handout: Handout) -> Column:
    """The weight that moves most, since it needs all the work, or else the last value asked."""
    exercise, step = handout.exercise, handout.result.steps[-1]
    weights = [column for column in exercise.asked if column.field == "after"]
    if weights and "after" in step.values:
        moves = abs(step["after"] - exercise.start)
        return max(weights, key=lambda column: float(moves[column.index_]))
    column = [column for column in exercise.asked if column.stage in step.values][-1]
    if column.field == "output" and exercise.layers[column.layer].activation.hard:
        return exercise.columns.like(column, "net") or column  # An output of 0 or 1 can be guessed.
    return column


def _tolerance(handout: Handout, column: Column, answer: float) -> float:
    """Enough for a student who rounds every value, and for one who rounds only the answer."""
    exercise, last = handout.exercise, handout.result.steps[-1]
    places = PLACES if exercise.places is None else exercise.places
    other_way = exercise.rounded_to(PLACES if exercise.places is None else None)
    step = worked_steps(other_way, Checkpoint.at_start(other_way), last.step)[-1]
    difference = abs((step.cell(column, len(step.rows) - 1) or 0.0) - answer)
    tolerance = 1.5 * difference + 2 * 10.0**-places
    if column.field == "after":  # The starting weight must never pass.
        tolerance = min(tolerance, abs(answer - exercise.start[column.index_]) / 3)
    return float(f"{tolerance:.2g}")
