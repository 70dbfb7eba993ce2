"""From the tensors of a fault to its finding: the line to change, and what to write there."""
