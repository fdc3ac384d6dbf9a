"""Test runners: getting each test's result out of a command that stays as the user wrote it."""
