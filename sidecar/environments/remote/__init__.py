"""Another machine as an environment: this machine's end of the connection to its worker."""
