"""A git repository: where it is, its clone in the cache, and the files of its commits."""
