# Few tokens, for the command_tags harness and a small model on a CPU.
system: Reply <command>bash</command> or <action>done</action>.

observation: |-
  {{ head | rstrip }}{% if omitted > 0 %}…{{ tail | rstrip }}{% endif %}[{{ exit_code }}]

format_error: No <command>.
