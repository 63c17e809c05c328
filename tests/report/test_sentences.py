from typing import get_args

import pytest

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
    evidence = shown("restored", Coverage(("loss",), 100, stopped), names=["f"], how="same")
    assert said in sentences.sentence(evidence)
