"""Item and person fit: infit, outfit, Q3 and RMSD."""
