"""Checking manifest entries against eager torch, with no test written by their author."""
