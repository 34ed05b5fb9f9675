"""Every use of Lithops' internals, each behind a check that fails at once if Lithops has changed."""
