"""Another machine as an environment: the near end of the connection to its worker."""
