# TMax's corpus for RL: 10,000 tasks of the first mix and 5,000 of the second.
# Try a pilot first, which the full run reuses: --set stages.legacy.count=20 --set stages.harder.count=20
name: corpus-15k

sandbox: { concurrency: 64 }

models:
  writer:
    provider: openai
    base_url: https://generativelanguage.googleapis.com/v1beta/openai
    model: gemini-3.1-pro-preview
    api_key_env: GEMINI_API_KEY

stages:
  # The paper keeps any task that builds and starts as described. Delete `validation` to prove each one sound.
  legacy: { uses: generate, model: writer, mix: legacy, count: 10000, seed: 1, validation: build_only }
  harder: { uses: generate, model: writer, mix: rl_v2, count: 5000, seed: 2, validation: build_only }

  corpus: { uses: combine, tasks: [legacy, harder], mode: union }
  composition: { uses: analyze, tasks: [legacy, harder, corpus] }
