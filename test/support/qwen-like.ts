// Chat templates with the habits of Qwen's: calls in a family's own form, results in a user turn, and no reasoning in
// the turns before the last question.

const HERMES_CALL = `{{ '<tool_call>\\n' + (call.function | tojson) + '\\n</tool_call>' }}`;

const XML_CALL = `{{ '<tool_call>\\n<function=' + call.function.name + '>\\n' }}
{%- for key, value in call.function.arguments.items() -%}
{{ '<parameter=' + key + '>\\n' }}{{ value if value is string else value | tojson }}{{ '\\n</parameter>\\n' }}
{%- endfor -%}
{{ '</function>\\n</tool_call>' }}`;

const template = (call, promptEnd) => `{%- set seen = namespace(question=0) -%}
{%- for m in messages %}{% if m.role == 'user' %}{% set seen.question = loop.index %}{% endif %}{% endfor -%}
{%- for tool in tools or [] %}{{ '<|im_start|>tools\\n' + tool.function.name + '<|im_end|>\\n' }}{% endfor -%}
{%- for m in messages -%}
{%- if m.role == 'system' and not loop.first %}{{ raise_exception('A system message comes first.') }}{% endif -%}
{%- if m.role == 'tool' -%}
{{ '<|im_start|>user\\n<tool_response>' + m.content + '</tool_response>' }}
{%- else -%}
{{ '<|im_start|>' + m.role + '\\n' }}
{%- if m.role == 'assistant' and loop.index > seen.question -%}
{{ '<think>\\n' + (m.reasoning_content or '') + '\\n</think>\\n\\n' }}
{%- endif -%}
{{ m.content }}
{%- for call in m.tool_calls or [] -%}${call}{%- endfor -%}
{%- endif -%}
{{ '<|im_end|>\\n' }}
{%- endfor -%}
{%- if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}${promptEnd}{% endif %}`;

export const HERMES_TEMPLATE = template(HERMES_CALL, '');

/** It closes the reasoning unless it is told not to, as the small Qwen3.5 models do. */
export const XML_TEMPLATE = template(
  XML_CALL,
  `{{ '<think>\\n' if enable_thinking else '<think>\\n\\n</think>\\n\\n' }}`,
);
