"""The pool: admission and lifetime of a session's children."""
