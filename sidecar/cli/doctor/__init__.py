"""`doctor`: what is ready on this machine, and how to fix the rest."""
