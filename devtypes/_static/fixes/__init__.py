"""What to write instead: the advice of a finding, and the edits that follow it."""
