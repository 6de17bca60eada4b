"""The methods, in plain Python over vectors of parameters. They reach rows through `Data` alone."""
