"""What a run's own `datasets` cache starts with."""

from lossbisect.cache import Cache
from lossbisect.runs import data_sets, variables

PLAIN = ["a___b/default/0/f0/b-train.arrow", "a___b/default/0/f0/dataset_info.json"]
DERIVED = ["a___b/default/0/f0/cache-12.arrow", "json/default/0/f0/json-train.arrow"]


def fill(folder):
    for name in (*PLAIN, *DERIVED):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(name)


def lent(tmp_path, run, **given):
    home = {"HF_HOME": str(tmp_path / "hf")}
    data_sets.lend(Cache(tmp_path / "cache"), tmp_path / run, {**home, **given})
    folder = variables.private_folder(tmp_path / run, "HF_DATASETS_CACHE")
    return sorted(path.read_text() for path in folder.rglob("*") if path.is_file())


def test_offline_a_run_gets_the_hubs_data_sets_and_nothing_made_from_them(tmp_path):
    fill(tmp_path / "hf" / "datasets")
    assert lent(tmp_path, "offline", HF_HUB_OFFLINE="1") == PLAIN
    assert lent(tmp_path, "online", HF_HUB_OFFLINE="0") == []


def test_what_a_preparing_run_downloaded_is_lent_later(tmp_path):
    fill(variables.private_folder(tmp_path / "first", "HF_DATASETS_CACHE"))
    data_sets.keep(Cache(tmp_path / "cache"), tmp_path / "first")
    assert lent(tmp_path, "second", HF_DATASETS_OFFLINE="1") == PLAIN
