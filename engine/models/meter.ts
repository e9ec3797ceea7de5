import { AsyncLocalStorage } from 'node:async_hooks';
import type { Price } from '../../schemas/models.ts';
import type { Usage } from './model.ts';

/** Is told of each reply that has a price, however deep in a stage the model is called. */
export const meter = new AsyncLocalStorage<(usage: Usage, price: Price) => Promise<void>>();
