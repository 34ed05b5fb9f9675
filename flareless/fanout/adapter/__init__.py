"""Every use of Lithops' internals."""
