"""What every engine reports with: one Finding, and the ignores, baseline and formats that it goes through."""
