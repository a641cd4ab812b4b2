"""What `seqmill data` shows of a corpus: its statistics, and what looks wrong with it."""
