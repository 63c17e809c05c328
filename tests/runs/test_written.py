"""Reading the files that a run wrote."""

import numpy

from lossbisect.runs.written import Written, read_written


def test_arrays_are_read_as_numbers_and_never_unpickled(tmp_path):
    numpy.savez(tmp_path / "a.npz", scores=numpy.array([[0.5, 2.0]]))
    numpy.save(tmp_path / "b.npy", numpy.array([{}], dtype=object))
    texts, unread = read_written([Written(n, tmp_path / n, False) for n in ("a.npz", "b.npy")])
    assert texts == {"a.npz": "scores shape (1, 2)\nscores[0:] [0.5, 2.0]"}
    assert [file.name for file in unread] == ["b.npy"]
