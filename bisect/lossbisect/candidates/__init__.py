"""What can be installed and tried: releases, commits and mixes of two releases."""
