"""The user's constraints and the default ones, as linear equations among parameters."""
