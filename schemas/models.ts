import { type Static, Type } from '@sinclair/typebox';
import { Seconds, Strict, Text, VariableName } from './fields.ts';

const Dollars = (description: string) => Type.Number({ minimum: 0, description });

export const Price = Strict(
  {
    input_per_million: Dollars('US dollars for a million prompt tokens.'),
    output_per_million: Dollars('US dollars for a million reply tokens, reasoning included.'),
  },
  { description: 'What the server charges. With it, results show their cost.' },
);
export type Price = Static<typeof Price>;

export const ServedModel = Strict(
  {
    provider: Type.Literal('openai'),
    model: Text('The name that the server knows the model by.'),
    base_url: Text('The API root.', {
      default: 'https://api.openai.com/v1',
      pattern: '^https?://[^@?\\s]+$',
      rule: 'an http(s) URL with no password or query; name the key with api_key_env',
    }),
    api_key_env: Type.Optional(VariableName("The worker's environment variable that holds the key.")),
    revision: Type.Optional(Text('Any label. Change it when the weights behind the name change.')),
    request_timeout_s: Seconds('How long one reply may take before the request is sent again.', 1800),
    max_retries: Type.Integer({ minimum: 0, default: 4, description: 'Further tries of a request that failed.' }),
    price: Type.Optional(Price),
    extra_body: Type.Optional(
      Type.Record(Type.String(), Type.Unknown(), { description: 'Added to every request, such as `top_k`.' }),
    ),
  },
  { description: 'A model behind an OpenAI-compatible chat API.' },
);
export type ServedModel = Static<typeof ServedModel>;

export const WeightsModel = Strict(
  {
    provider: Type.Literal('huggingface'),
    model: Text('A Hub id, or a folder in Hugging Face format.'),
    revision: Text('A branch, tag or commit on the Hub.', { default: 'main' }),
  },
  { description: 'Weights that the learner samples from and trains.' },
);
export type WeightsModel = Static<typeof WeightsModel>;

export const providers = { openai: ServedModel, huggingface: WeightsModel };
export type ModelSettings = ServedModel | WeightsModel;
