"""From a draft of the minimal script to the fewest lines that still show a change."""
