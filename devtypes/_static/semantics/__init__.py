"""Works out what operations do to devices, by applying the stubs' rules, the annotations and moves such as `.to()`."""
