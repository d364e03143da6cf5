"""`compare`: information criteria and tests between fits."""
