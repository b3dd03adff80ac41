"""A registry's month: code the reports, review the doubtful ones, audit, and retrain."""
