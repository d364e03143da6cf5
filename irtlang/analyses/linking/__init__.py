"""`link`: separate calibrations brought onto one scale."""
