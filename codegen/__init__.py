"""The generator: load, check, resolve, render, write. Its command line is its public face."""
