"""One module a verb: the only place where stages are joined."""
