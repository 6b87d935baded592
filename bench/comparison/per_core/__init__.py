"""The comparison of runtimes on one core, with no server in the way where a runtime allows it."""
