"""`irtlang run`: carries out a command file as ConQuest would."""
