"""When a study that adds seeds as it goes looks at its verdicts."""

_FIRST_LOOK = 5


def looks(max_seeds: int) -> list[int]:
    """The numbers of seeds at which to judge: 5, 10, 20 and so on, ending with `max_seeds`.

    Every look widens the intervals of all, so they are few, and none comes just before the last.
    """
    counts, count = [], _FIRST_LOOK
    while 1.5 * count <= max_seeds:
        counts.append(count)
        count *= 2
    return [*counts, max_seeds]
