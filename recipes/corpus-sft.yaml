# TMax's corpus for SFT: 2,200 tasks, and 8 episodes of a teacher on each.
name: corpus-sft

sandbox: { concurrency: 64 }

models:
  writer:
    provider: openai
    base_url: https://generativelanguage.googleapis.com/v1beta/openai
    model: gemini-3.1-pro-preview
    api_key_env: GEMINI_API_KEY
  teacher: { provider: openai, base_url: "http://localhost:8000/v1", model: Qwen/Qwen3.6-27B }

stages:
  # The paper keeps any task that builds and starts as described. Delete `validation` to prove each one sound.
  corpus: { uses: generate, model: writer, mix: sft_v2, count: 2200, seed: 3, validation: build_only }
  traces: { uses: solve, tasks: corpus, model: teacher, attempts: 8, max_steps: 64, command_timeout_s: 600 }
