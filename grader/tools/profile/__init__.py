"""Where a solution's time goes: a grade, with its trace, its machine code and its timeline."""
