import { Type } from '@sinclair/typebox';

/** One name, or several. */
export type Names = string | string[];
export const Names = (description: string, options: object = {}) =>
  Type.Unsafe<Names>({
    type: ['string', 'array'],
    items: Type.String({ minLength: 1 }),
    minItems: 1,
    uniqueItems: true,
    description,
    ...options,
  });
