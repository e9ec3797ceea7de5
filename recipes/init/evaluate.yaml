# Scores a model that is served behind an OpenAI-compatible API. It needs no GPU and no PyTorch.
name: my-evaluation

sandbox: { concurrency: 8 } # Episodes at once.

models:
  agent:
    provider: openai
    base_url: http://localhost:8000/v1 # Your server, such as vLLM. It must support tool calls.
    model: my-model # The name that the server knows it by.
    # api_key_env: OPENAI_API_KEY # The variable that holds the key, if it needs one.

stages:
  # Small tasks from templates, to see that everything works.
  tasks: { uses: generate, count: 20 }
  # For a benchmark, or for your own Harbor tasks, put one of these in its place:
  # tasks: { uses: import, from: terminal-bench@2.0 }
  # tasks: { uses: import, from: ./tasks }

  scores:
    uses: evaluate
    models: [agent] # Any others are compared with the first, task by task.
    max_steps: 64 # Model turns in an episode.
    suites:
      main: { tasks: tasks, attempts: 5 }
