import { keyOf } from '../hash.ts';
import { itemRef, type Ref } from '../store/store.ts';

/** What a prebuilt image's name resolved to when a store first used it. A tag can move, and no result may mix two. */
export interface Pin {
  id: string;
  repo_digest?: string;
}

export const pinRef = (name: string, generation: number | undefined, platform?: string): Ref =>
  `${itemRef('images', keyOf({ name, platform, generation }))}.json`;
