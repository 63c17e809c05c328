"""--prepare, and then the same command without the network."""

from dataclasses import replace

import lossbisect


def test_after_preparing_a_search_needs_neither_the_index_nor_uvs_cache(
    index, project, tmp_path, monkeypatch
):
    index.history([1.0, 2.0, 2.0])
    options = lossbisect.Options(package="toy", probe="train.py", explain=False)
    prepared = lossbisect.run("1.0", "1.2", replace(options, prepare=True)).result
    assert (prepared.exit_code, prepared.runs, prepared.changes) == (0, 2, ())
    index.close()
    monkeypatch.setenv("UV_OFFLINE", "1")
    monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path / "empty"))
    (change,) = lossbisect.run("1.0", "1.2", options).result.changes
    assert (change.last_good, change.first_bad) == ("1.0", "1.1")
