# TMax-9B on Terminal-Bench 2.0, with the paper's evaluation settings. Its published job passed 121 of 445 trials.
# Serve the model first. With no reasoning parser, earlier thoughts stay in the conversation, as they did there:
#   vllm serve allenai/tmax-9b --served-model-name tmax-9b --port 8008 \
#     --enable-auto-tool-choice --tool-call-parser qwen3_xml
name: reproduce-tmax-9b

sandbox: { concurrency: 16 }

models:
  tmax-9b:
    provider: openai
    base_url: http://localhost:8008/v1
    model: tmax-9b
    # TMax's agent stops when a reply of this length no longer fits, where ours would use the room that is left.
    extra_body: { max_tokens: 16384 }

stages:
  terminal-bench: { uses: import, from: terminal-bench@2.0 }

  scores:
    uses: evaluate
    models: [tmax-9b]
    suites:
      terminal-bench: { tasks: terminal-bench, attempts: 5 }
    harness: bash_tool
    prompts:
      git: https://github.com/hamishivi/tmax.git
      commit: 1cce58a2627c39e41ab2d3033ddbb082787da23a
      path: rl_data/generator/vanillux_prompts.yaml
    temperature: 0.7
    top_p: 0.95
    max_tokens: 16384
    max_steps: 64
    max_format_errors: 64
    command_timeout_s: 120
    # The prompt file cuts output to 10,000 characters, and needs to see more than that to cut where TMax does.
    max_output_chars: 100000
