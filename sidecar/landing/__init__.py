"""Landing attempts, tested as they land: `apply` and the merge queue."""
