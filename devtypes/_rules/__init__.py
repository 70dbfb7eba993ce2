"""The rules that turn a diagnosis from any engine into a finding: its code, message, advice and fix."""
