"""`fit`, `check` and `score`, with the rounds that free misfitting items and drifted anchors."""
