import itertools
import random

import pytest

from symgrad.drawing.layout import Size, lay_out


def random_graph(seed, count=60):
    rng = random.Random(seed)
    sizes = [Size(rng.randint(40, 300), rng.randint(20, 90)) for _ in range(count)]
    near = [range(max(0, box - rng.choice([2, 5, count])), box) for box in range(count)]
    return sizes, [rng.choices(each, k=rng.randint(0, 3)) if each else [] for each in near]


def rectangles(layout, sizes):
    return [(x, y, x + w, y + h) for (x, y), (w, h) in zip(layout.corners, sizes, strict=True)]


def overlap(a, b):
    return a[0] < b[2] and b[0] < a[2] and a[1] < b[3] and b[1] < a[3]


@pytest.mark.parametrize("seed", range(10))
def test_boxes_are_apart_and_arrows_go_down_between_them(seed):
    sizes, sources = random_graph(seed)
    layout = lay_out(sizes, sources)
    boxes = rectangles(layout, sizes)
    assert not any(overlap(a, b) for a, b in itertools.combinations(boxes, 2))
    for left, top, right, bottom in boxes:
        assert -1e-6 < left < right < layout.size.width + 1e-6
        assert 0 <= top < bottom <= layout.size.height
    wanted = {(source, user) for user, own in enumerate(sources) for source in own}
    assert sorted(arrow[:2] for arrow in layout.arrows) == sorted(wanted)
    for source, user, route in layout.arrows:
        assert boxes[source][3] < boxes[user][1]
        for (x, y), (to_x, to_y) in itertools.pairwise(route):
            swept = min(x, to_x), y, max(x, to_x), to_y
            assert y <= to_y and not any(overlap(swept, box) for box in boxes)
        if route:
            assert route[0][1] == boxes[source][3] and route[-1][1] == boxes[user][1]
            assert boxes[user][0] < route[-1][0] < boxes[user][2]


def test_the_trunk_of_a_residual_network_is_straight():
    sources, trunk = [[]], [0]
    for _ in range(20):  # two layers, a sum with their input, and a result on the side
        start, first = trunk[-1], len(sources)
        sources += [[start], [first], [first + 1, start], [first]]
        trunk += [first, first + 1, first + 2]
    layout = lay_out([Size(100, 40)] * len(sources), sources)
    assert len({layout.corners[box][0] for box in trunk}) == 1
    assert layout.size.width < 300


def test_an_input_lies_just_above_its_first_user():
    layout = lay_out([Size(100, 40)] * 5, [[], [], [1], [2], [3, 0]])
    assert layout.corners[0][1] == layout.corners[3][1]


def test_the_arrows_of_a_training_graph_take_no_more_room_as_it_deepens():
    def layout(depth):
        forward = [[], *([layer] for layer in range(depth - 1))]
        backward = [[depth + layer - 1, depth - layer - 1] for layer in range(depth)]
        return lay_out([Size(100, 40)] * 2 * depth, forward + backward)

    shallow, deep = layout(50), layout(1500)
    assert deep.size.width == shallow.size.width
    assert sum(len(arrow.route) for arrow in deep.arrows) < 4 * 3000


def test_no_boxes():
    assert lay_out([], []) == ((0, 0), [], [])
