"""The wording and fixes of findings: one module for each error code, with one function for each kind of bug."""
