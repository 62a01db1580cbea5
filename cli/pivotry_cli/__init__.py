"""The command line: options in, one library call, rows out."""
