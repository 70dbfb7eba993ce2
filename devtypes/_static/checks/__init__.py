"""One module for each code: from evidence to a finding and its fix."""
