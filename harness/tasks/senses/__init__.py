"""Which sense an answer rests on: the same questions, with the clip changed in one way at a time."""
