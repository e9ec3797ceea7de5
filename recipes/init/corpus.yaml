# Has a model write tasks, and keeps those that are proven sound. It needs no GPU and no PyTorch.
name: my-corpus

budget_usd: 20 # No paid work starts once this is spent.

models:
  writer:
    provider: openai
    base_url: https://api.openai.com/v1 # Any OpenAI-compatible API.
    model: my-model # A strong one: it writes each task's image, tests and solution.
    api_key_env: OPENAI_API_KEY # The variable that holds the key.
    price: { input_per_million: 2, output_per_million: 10 } # Put in yours: the estimate and the budget rest on it.

stages:
  corpus:
    uses: generate
    model: writer
    count: 20 # Start small. A higher count reuses these, and is estimated from them.
    mix: rl_v2 # What is drawn for each task. `tmax sample` prints the draws for free.
    # axes: { language: { python: 3, bash: 1 } } # Replaces the weights of an axis.
  # Tables and plots of what the corpus holds.
  composition: { uses: analyze, tasks: [corpus] }
