"""Item and test curves: thresholds, information and the Wright map."""
