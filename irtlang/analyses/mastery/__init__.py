"""`reliability`: how far a diagnostic model's reports of mastery can be trusted."""
