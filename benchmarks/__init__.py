"""Speed and accuracy beside other tools. Run from the root of a clone."""
