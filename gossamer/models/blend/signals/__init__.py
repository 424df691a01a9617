"""What a blend knows of a pair, besides its base score: one file for each source."""
