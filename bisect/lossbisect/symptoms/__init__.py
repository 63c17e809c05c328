"""What can get worse. Each symptom is one class in one file, and one entry here."""

from lossbisect.errors import UsageError
from lossbisect.symptoms.base import Symptom
from lossbisect.symptoms.cost import Memory, Time
from lossbisect.symptoms.failure import Failing
from lossbisect.symptoms.numbers import Results

SYMPTOMS: list[type[Symptom]] = [Results, Failing, Time, Memory]


def symptom_named(name: str) -> type[Symptom]:
    for symptom in SYMPTOMS:
        if symptom.name == name:
            return symptom
    raise UsageError(
        f"--symptom {name} is not known.",
        "Give numbers (which includes text), failure (which includes a hang), time or memory.",
    )
