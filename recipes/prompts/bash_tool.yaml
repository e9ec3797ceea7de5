# The prompts of the bash_tool harness. `task` and `observation` are Liquid templates.
system: |-
  You work in a Linux terminal, through the bash tool, and nobody will answer questions.
  In each turn, say briefly what you will do next and why, then call the tool.

task: |-
  {{ instruction }}

  How the terminal works:
  - It is one shell, so the directory and variables carry over between commands.
  - Commands get no input. Pass flags that skip prompts, and write files with here-documents instead of an editor.
  - A command that runs too long is stopped. Start servers in the background.

  Look at what is there before you change it, and check your result against the task.
  When you are sure, submit by running this on its own. You cannot act after it:
  echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT

observation: |-
  {% if omitted > 0 -%}
  {{ head }}
  [{{ omitted }} characters left out. Filter the output, or write it to a file and read it in parts.]
  {{ tail | rstrip }}
  {%- else -%}
  {{ head | rstrip | default: "(no output)" }}
  {%- endif %}
  {% if timed_out -%}
  [Stopped at the time limit. The shell was restarted, with its directory and exported variables.]
  {% endif %}
  (exit_code={{ exit_code }})

format_error: |-
  Nothing ran. Call the bash tool, with the command as its "command" argument.
  To submit, run: echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT

tool_description: Runs a command in a persistent bash shell, and returns its output and exit code.
