# TMax's first mix: text files, exact checks and no intricate tasks. Each domain is a file in recipes/domains.
axes:
  domain:
    - data_processing
    - data_querying
    - data_science
    - debugging
    - file_operations
    - scientific_computing
    - security
    - software_engineering
    - system_administration
  language: { python: 35, c: 15, bash: 15, cpp: 10, rust: 7, go: 7, multi_language: 6, any: 5 }
  task_complexity: [short, moderate, complex]
  command_complexity: [bash_only, bash_and_code, bash_code_and_services]
  fixture_kind: [text_only]
  verifier_kind: [exact_text]

skills_per_task: [3, 4, 5]
anchor_probability: 0.35

exclude:
  - { command_complexity: bash_only, language: [c, cpp, go, rust, multi_language] }
  - { command_complexity: bash_only, verifier_kind: multi_protocol }
  - { command_complexity: bash_only, fixture_kind: multi_service_compose }

meanings:
  language:
    cpp: C++.
    multi_language: The work crosses two or more languages.
    any: The agent chooses the language, so the checks must not depend on it.
  task_complexity:
    short: An expert needs a handful of commands.
    moderate: An expert needs about ten commands, to look around, do the work and check it.
    complex: The work has several phases that depend on each other, such as configuring, coding, building and testing.
    intricate: >-
      An expert needs 30 to 60 commands. The work spans several files or languages, a first version will not be good
      enough, and the pieces must work together at the end.
  command_complexity:
    bash_only: The shell, installed tools and one-liners are enough; no program has to be written.
    bash_and_code: The agent has to write or change a program, and run it.
    bash_code_and_services: The agent has to write code, and also to configure and run servers on the loopback address.
  fixture_kind:
    text_only: The inputs are ordinary files, made by a script.
  verifier_kind:
    exact_text: The check compares files and other state with one right answer, so the instruction fixes every format.
    metric_threshold: >-
      The check computes a number from the agent's output, such as an error or a size, and compares it with a bar. The
      instruction names the metric, the bar and the output's path. An obvious approach must miss the bar, and a good
      one must clear it with room to spare. Avoid wall-clock time as the metric.
    adversarial_corpus: >-
      The agent writes a filter or sanitiser. The check runs it on hostile inputs in /private/evil, which must be
      rejected or made harmless, and on honest ones in /private/clean, which must come through unchanged, and names each
      one that it got wrong. The instruction gives the entry point, the policy, the pass rule and a few other samples.
    fuzz_equivalence: >-
      The agent writes a program that must behave exactly like a reference program in /private. The check runs both on
      at least 200 seeded random inputs, edge cases included, and shows the first difference. The instruction gives the
      entry point and the range of inputs. If the agent can run a copy of the reference, the check must make sure that
      the agent's program neither calls nor contains it.
    multi_protocol: >-
      The agent leaves servers running. The check talks to them over at least two protocols, such as HTTP, raw TCP or
      SMTP, sees that they share state, and shows any wrong response. The instruction gives every port, message and
      credential.
