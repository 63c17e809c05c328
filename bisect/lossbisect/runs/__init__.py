"""Starting a probe in an environment, and keeping what it recorded."""
