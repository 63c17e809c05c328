"""What can be installed and tried: releases, commits and patched releases."""
