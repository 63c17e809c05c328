"""A git repository: where it is, its clone in the cache, and the files of its commits."""

from lossbisect.candidates.repository.repository import Repository, Tree, TreeFile
from lossbisect.candidates.repository.source import repository_of

__all__ = ["Repository", "Tree", "TreeFile", "repository_of"]
