"""What operations do to devices: the rules of the stubs, contracts and moves."""
