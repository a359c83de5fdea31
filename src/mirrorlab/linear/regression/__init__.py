"""Fits of Xw = y: mirror descent in `solver`, its exact limit in `projection`, and their certificate in `system`."""
