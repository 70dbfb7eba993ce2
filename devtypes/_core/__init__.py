"""The ground floor: devices, tags, errors, codes, settings and source files. It imports nothing else of ours."""
