"""The pipeline put together, one module for each command."""
