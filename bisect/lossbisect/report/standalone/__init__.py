"""Files that are copied into `repro/`. They run on Python 3.9+, without lossbisect."""
