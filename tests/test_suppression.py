"""NonMaxSuppression over many classes, of which the kernel takes one at a time."""

import numpy as np
import pytest

from tests.support import convert_and_compare, normal

GRAPH = """(float[%s,4] boxes, float[%s] scores) => (y) <float half = {0.5}> {
    y = NonMaxSuppression(boxes, scores, most, half%s) }"""


def boxes(batches, count):
    corners = abs(normal(batches, count, 2))
    return np.concatenate([corners, corners + 1], 2)


@pytest.mark.parametrize("threshold", [", half", ""])
@pytest.mark.parametrize("most", [3, 2**62])
def test_tied_scores_at_every_size(threshold, most):
    """700 classes fill more than one block of the loop."""
    shapes = [(2, 5, 30), (1, 0, 4), (1, 700, 6), (2, 3, 0), (0, 2, 3), (1, 1, 1), (3, 2, 40)]
    convert_and_compare(
        GRAPH % ("B,N", "B,C,N", threshold),
        inputs=[{"boxes": boxes(b, n), "scores": normal(b, c, n).round()} for b, c, n in shapes],
        most=np.array(most),
    )


def test_the_few_classes_with_candidates():
    scores = np.minimum(normal(2, 9, 30), 0.5)
    some = scores.copy()
    some[0, 3, :6], some[1, 8, [2, 20]], some[1, 0, 4] = normal(6) ** 2 + 1, [np.inf, 0.6], -np.inf
    some[0, 5, [0, 9, 29]] = np.nan, np.nextafter(np.float32(0.5), 1), np.nan
    convert_and_compare(
        GRAPH % ("2,30", "2,C,30", ", half"),
        inputs=[{"boxes": boxes(2, 30), "scores": x} for x in (some, scores, some[:, 3:4])],
        most=np.array(4),
    )


@pytest.mark.parametrize("classes", [1, 3])
def test_a_box_of_no_or_endless_area_is_kept_once(classes):
    odd = boxes(1, 12)
    odd[0, :5] = [1, 1, 1, 2], [1, 1, 1, 2], [0, 0, np.inf, 1], [0, 0, 1e30, 1e30], [2, 2, 1, 1]
    convert_and_compare(
        GRAPH % ("1,12", f"1,{classes},12", ", half"),
        inputs={"boxes": odd, "scores": abs(normal(1, classes, 12)) + 1},
        most=np.array(20),
    )


@pytest.mark.parametrize("threshold", [", half", ""])
def test_the_loop_only_calls_the_kernel(threshold):
    file = convert_and_compare(
        GRAPH % ("1,900", "1,40,900", threshold), inputs={"boxes": boxes(1, 900)}, most=np.array(5)
    )
    first = len(file.tables["subgraphs"][0]["operators"])
    assert not {"WHERE", "TOPK_V2"} & {*file.opcodes[first:]}
    assert len(file.data) < 60_000


@pytest.mark.parametrize("count", ["400", "N"])
def test_one_class_is_sorted_as_far_as_it_must_be(count):
    """The best boxes suffice; the best 300 are alike; all are alike; none is a candidate."""
    falling = np.linspace(9, 1, 400, dtype=np.float32).round()[None, None]
    apart = boxes(1, 400) + np.arange(400, dtype=np.float32)[:, None]
    runs = [{"boxes": apart.copy(), "scores": falling * sign} for sign in (1, 1, 1, -1)]
    runs[1]["boxes"][0, :300] = runs[2]["boxes"][0] = apart[0, 0]
    file = convert_and_compare(
        GRAPH % (f"1,{count}", f"1,1,{count}", ", half"), inputs=runs, most=np.array(3)
    )
    assert "IF" in file.opcodes


@pytest.mark.parametrize("classes", [1, 3])
def test_integer_activations_leave_scores_and_boxes_alone(classes):
    feeds = {"boxes": boxes(1, 400), "scores": normal(1, classes, 400)}
    file = convert_and_compare(
        GRAPH % ("1,400", f"1,{classes},400", ", half"),
        inputs=feeds,
        options={"quantize": "int8", "calibration": [feeds]},
        most=np.array(9),
    )
    assert "QUANTIZE" not in file.opcodes
