"""Reading the times that the calls to a pretend gateway have noted."""

from bisect import bisect_left


def notes_in(path):
    """(what, timer, process, when), in the order of time."""
    lines = [line.split() for line in path.read_text().splitlines()]
    notes = [(what, int(pk), int(pid), float(at)) for what, pk, pid, at in lines]
    return sorted(notes, key=lambda note: note[3])


def most_in_a_window(starts, seconds):
    return max(bisect_left(starts, start + seconds) - index for index, start in enumerate(starts))
