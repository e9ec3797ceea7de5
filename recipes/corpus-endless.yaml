# Endless Terminals: a description, an environment and a completion test, then only the tasks that a strong model solves.
name: corpus-endless

sandbox: { concurrency: 64 }

models:
  writer: { provider: openai, base_url: "http://localhost:8000/v1", model: Qwen/Qwen3-32B }
  solver: { provider: openai, model: o3, api_key_env: OPENAI_API_KEY }

stages:
  candidates:
    uses: generate
    model: writer
    mix: endless_terminals
    count: 2500
    validation: build_only
    max_repairs: 0
    max_attempts: 16
    max_tokens: 8192
    agent_timeout_s: 300

  attempts:
    uses: solve
    tasks: candidates
    model: solver
    attempts: 16
    harness: command_tags
    max_steps: 16
    max_tokens: 2048
    max_output_chars: 50000
    command_timeout_s: 10
    temperature: 1

  corpus: { uses: filter, tasks: candidates, pass_rate: { from: attempts, above: 0 } }
