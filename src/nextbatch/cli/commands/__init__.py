"""One file a command, each with `run(arguments)`, which gives the exit status."""
