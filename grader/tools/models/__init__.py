"""For language models: prompts, the code in their completions, evaluation, the reward and feedback."""
