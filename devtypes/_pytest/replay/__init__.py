"""`--devtypes-on`: pytest runs as it always does, and then the tests are replayed on a simulated GPU.

The replay is a second pytest, in a child process whose writes go to a scratch folder. So it can change neither a test's
outcome nor a file. `recording` notes what ran, `driver` starts and watches the children, and `child` runs in them.
"""
