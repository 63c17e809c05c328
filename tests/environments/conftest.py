import subprocess

import pytest

from lossbisect.cache import Cache
from lossbisect.candidates.sources import read_sources
from lossbisect.environments.build import Builder
from lossbisect.environments.pythons import own_python
from lossbisect.environments.resolve import Resolver
from lossbisect.environments.stack import Requested, StackChooser


@pytest.fixture
def chooser(index, project):
    """Makes a chooser of stacks, as a new invocation would."""

    def make(*requirements, build=(), gpu=None):
        builder = Builder(Cache(), read_sources())
        requested = Requested(requirements, own_python(), build=build, gpu=gpu)
        return StackChooser(Resolver(builder), builder.index, requested)

    return make


@pytest.fixture
def printed(index, project):
    """Installs an environment, and gives what some code prints there."""

    def run(environment, code):
        python = Builder(Cache(), read_sources()).build(environment).python
        return subprocess.check_output([python, "-c", code], text=True).strip()

    return run
