"""One module for each code, with one rule for each kind of diagnosis that is reported under it."""
