"""The edits that rules offer, and the proofs that decide whether one is safe, unsafe or not offered."""
