"""`fit`, through the public API, against a solver that shares no code with it."""
