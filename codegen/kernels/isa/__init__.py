"""One folder of microkernels for each instruction set."""
