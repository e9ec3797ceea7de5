# The prompts of the command_tags harness. `task` and `observation` are Liquid templates.
system: |-
  You work in a Linux terminal, and nobody will answer questions.
  You may think first, between <think> and </think>. Then end each reply with exactly one of these:
  <command>a bash command</command> runs it and shows you the result.
  <action>done</action> submits your work. You cannot act after it.
  It is one shell, so the directory and variables carry over. Commands get no input, so avoid editors and prompts.

task: "{{ instruction }}"

observation: |-
  {% if timed_out %}Stopped at the time limit.{% else %}Exit code {{ exit_code }}.{% endif %}
  {% if omitted > 0 -%}
  {{ head }}
  [{{ omitted }} characters left out]
  {{ tail | rstrip }}
  {%- else -%}
  {{ head | rstrip | default: "(no output)" }}
  {%- endif %}

format_error: Nothing ran. End your reply with <command>…</command>, or with <action>done</action> to submit.
