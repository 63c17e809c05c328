"""Files and words as users save or type them."""
