"""One module per area, each with a `cases(quick)` for the harness."""
