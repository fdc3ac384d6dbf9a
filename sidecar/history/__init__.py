"""History: the ledger, the transcript, and the prefix that a fork starts from."""
