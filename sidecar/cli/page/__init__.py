"""`show --html`: one page with no script, which loads nothing. All that an agent wrote is escaped."""
