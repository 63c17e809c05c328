import pytest

from toys import TRAIN, scaled


def scan(cli, last, *more):
    words = ("--package", "toy", "--probe", "train.py", "--no-explain", *more)
    return cli("scan", "--from", "1.0", "--to", last, *words)


@pytest.mark.slow
def test_a_change_of_stack_at_a_seam_is_not_charged_to_the_package(index, project, cli):
    index.release("engine", "1.0", "OLD = NEW = True; SHIFT = 0; del NEW", day="2020-01-01")
    index.release("engine", "2.0", "NEW = True; SHIFT = 1", day="2024-01-01")
    needs = ["engine.OLD", "engine.OLD", "", "engine.NEW", "engine.NEW"]
    for minor, (need, scale) in enumerate(zip(needs, [1.0, 1.0, 1.0, 1.0, 2.0], strict=True)):
        source = f"import engine\n{need}\n{scaled(scale)}"
        index.release("toy", f"1.{minor}", source, day=f"{2020 + minor}-06-01")
    script = TRAIN.replace("toy.loss(step)", "toy.loss(step) + toy.engine.SHIFT")
    (project / "train.py").write_text(script)
    changes = scan(cli, "1.4", "--with", "engine").result["changes"]
    assert [(c["packages"], c["first_bad"]) for c in changes] == [
        (["engine"], "1.2 with engine 2.0"),
        (["toy"], "1.4"),
    ]
    words = ("--package", "toy", "--probe", "train.py", "--with", "engine", "--no-explain")
    assert cli("run", "--good", "1.0", "--bad", "1.4", *words).answer["first_bad"] == "1.4"
