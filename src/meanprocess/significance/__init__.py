"""Kernel tests of whether samples differ, or depend on each other."""
