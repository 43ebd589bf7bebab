"""`--step-cycles`: divides a finished plan into instalments, one for each call of `NAME_step`."""
