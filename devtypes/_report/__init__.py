"""The one pipeline from the results of any engine to a report and an exit status. It imports no engine."""
