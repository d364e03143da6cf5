"""`dif`: differential item functioning."""
