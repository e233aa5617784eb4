"""A hidden first cell of each lesson in the manual. It checks the lesson's sliders, and how its commands end."""

from drivers.common.launching import CROWDED
from drivers.lessons import jobs, notebook

endings = []


def explore_both_ends(draw, explore=notebook.explore, **sliders):
    """From one end to the other, a slider must change the picture."""

    def titles(**moved):
        figure = draw(**{name: slider.value for name, slider in sliders.items()} | moved)
        return [ax.get_title("left") for ax in figure.axes]  # which give the simulated times

    for name, slider in sliders.items():
        (_, first), *_, (_, last) = slider.options
        assert titles(**{name: first}) != titles(**{name: last}), f"the slider {name} changes nothing"
    explore(draw, **sliders)


def execute_and_note(words, environment, seconds, execute=jobs.execute):
    """The tests may be running beside the manual. So a rank that waits lets others run, unless it is being timed."""
    is_timed = words[-1] in ("pingpong.py", "scaling.py")
    endings.append(execute(words, environment if is_timed else environment | CROWDED, seconds))
    return endings[-1]


def check_commands(prints, fails):
    """The commands of the cell before must have ended by themselves, as the cell's marks say."""
    while len(endings) > 1:
        assert (ending := endings.pop(0)).status == 0, ending
    for ending in endings:
        assert ending.status is not None and (ending.status != 0) == fails, ending
        assert all(text in ending.printed + ending.errors for text in prints), (prints, ending)
    assert endings or not (prints or fails), "the cell ran no command"
    endings.clear()


notebook.explore, jobs.execute = explore_both_ends, execute_and_note
notebook.time_limit("280")
