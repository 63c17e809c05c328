import ast
import inspect
import string
from pathlib import Path
from typing import get_args

import pytest

import lossbisect
from lossbisect.evidence import Agreement, Coverage, Observation, shown
from lossbisect.report import advice, sentences


def test_every_claim_has_its_words():
    assert {*sentences._WORDS, *advice._WORDS} == {*get_args(Agreement), *get_args(Observation)}


@pytest.mark.parametrize("covered", [None, Coverage((), 0)])
@pytest.mark.parametrize("claim", get_args(Agreement))
def test_an_agreement_of_nothing_cannot_be_stated(claim, covered):
    with pytest.raises(ValueError, match="nothing was compared"):
        shown(claim, covered)


@pytest.mark.parametrize(
    ("stopped", "said"), [(None, "the whole run"), (100, "first 100 steps only")]
)
def test_an_agreement_says_how_far_it_was_tested(stopped, said):
    evidence = shown(
        "restored", Coverage(("loss",), 100, stopped), names=["f"], how="cures it {over}"
    )
    assert said in sentences.sentence(evidence)


def claims_made():
    """Each call of `shown` that names its claim and its facts."""
    for file in Path(lossbisect.__file__).parent.rglob("*.py"):
        for call in ast.walk(ast.parse(file.read_text())):
            if isinstance(call, ast.Call) and getattr(call.func, "id", "") == "shown":
                facts = [keyword.arg for keyword in call.keywords]
                if isinstance(call.args[0], ast.Constant) and all(facts):
                    yield call.args[0].value, facts


def test_each_claim_is_made_with_the_facts_that_its_words_take():
    made = list(claims_made())
    assert len(made) > 50
    for claim, facts in made:
        words = (sentences._WORDS | advice._WORDS)[claim]
        given = dict.fromkeys([*facts, *(["over"] if claim in get_args(Agreement) else [])])
        if isinstance(words, str):
            wanted = {name for _, name, _, _ in string.Formatter().parse(words) if name}
            assert wanted <= set(given), claim
        else:
            inspect.signature(words).bind(*["fix.patch"] * (claim == "patch"), **given)


def test_advice_names_the_file_that_its_patch_is_written_to():
    facts = {"release": "1.1", "minimal": True, "how": "cures it", "results": ""}
    patch = shown("patch", Coverage(("loss",), 5), **facts)
    assert advice.advice_in_words([patch], "fix-2.patch")[0].startswith("On 1.1, fix-2.patch cures")
