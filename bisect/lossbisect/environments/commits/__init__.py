"""Installing commits: one real build shows how the others are laid out."""
