const TEMPLATE =
  "{% for message in messages %}{{ message.role + ' ' + message.content + '<end>' }}{% endfor %}" +
  "{% if add_generation_prompt %}{{ 'assistant ' }}{% endif %}";

/** The files of a model that can be planned with and can count words, but has no real weights. */
export const fakeWeights = (model_type = 'qwen3') => ({
  'config.json': JSON.stringify({ model_type }),
  'model.safetensors': 'base',
  'tokenizer_config.json': JSON.stringify({ chat_template: TEMPLATE }),
  'tokenizer.json': JSON.stringify({
    added_tokens: [{ id: 1, content: '<end>', special: true }],
    normalizer: null,
    pre_tokenizer: { type: 'WhitespaceSplit' },
    post_processor: null,
    decoder: null,
    model: { type: 'WordPiece', unk_token: '?', continuing_subword_prefix: '##', vocab: { '?': 0, '<end>': 1 } },
  }),
});
